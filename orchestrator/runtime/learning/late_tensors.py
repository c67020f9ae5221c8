"""Tensors that a module makes after it was built: in a forward pass, as lazy layers do, or at a task's hand.

Such a tensor starts from the random generator of whoever makes it. It must take its saved value instead if it has one,
and in a group the value that all members agree on.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning import random_state
from orchestrator.runtime.learning.learner import Learner, saved_buffers
from orchestrator.runtime.learning.snapshot import put_back
from orchestrator.runtime.optimizers.first_order import Tensors

_OWN = "body.net."


class LateTensors:
    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.waiting: Tensors = {}  # values of tensors that the module has not made yet
        self.agree: Callable[[Tensors], Tensors] | None = None  # gives the group's values for new tensors
        self.on_adopted: Callable[[Tensors], None] = lambda tensors: None
        self._known = {name: _kind(tensor) for name, tensor in self.present().items()}
        self._resumed: dict[str, tuple[Tensor, Tensor]] = {}
        self._before_pass: tuple[Tensors, Any] | None = None
        self._checks_fit = self._is_training = self._is_watching = False

    def present(self) -> Tensors:
        return self._learner.parameters() | saved_buffers(self._learner.module)

    def load(self, tensors: Tensors) -> None:
        """A file need not know that the user's own module is wrapped. Buffers that it lacks stay as they are."""
        module, model = self._learner.module, self._learner.model
        own = module.state_dict(keep_vars=True)
        is_wrapped = model.foreign and not any(name.startswith("body.") for name in tensors)
        given = {_OWN + name if is_wrapped and name not in own else name: x for name, x in tensors.items()}
        made = {name: x for name, x in own.items() if not nn.parameter.is_lazy(x)}
        fitting = {name: x for name, x in given.items() if name in made and made[name].shape == x.shape}
        self.waiting = {name: x for name, x in given.items() if name not in fitting}
        lacking = [name for name, _ in module.named_parameters() if name not in given]
        if lacking or (self.waiting and not model.task and not self._may_appear(own)):
            raise self._misfit(lacking)
        module.load_state_dict(fitting, strict=False)
        if self.waiting:
            self.watch()

    def expect_all(self, is_training: bool) -> None:
        """Have the first forward pass check that the loaded tensors have found their places."""
        self._checks_fit = bool(self.waiting)
        self._is_training = is_training

    def expect_remade(self, tensors: Tensors) -> None:
        """A resumed task runs its set-up again, and a layer that it replaces there must get its saved value back."""
        if self._learner.model.task:
            self._resumed = {name: (x, tensors[name]) for name, x in self.present().items() if name in tensors}
            self.watch()

    def watch(self) -> None:
        """With hooks, since a task may call the module itself."""
        body = self._learner.module.body
        watched = getattr(body, "net", body)
        if self._is_watching or self._learner.is_fixed or isinstance(watched, torch.jit.ScriptModule):
            return
        self._is_watching = True

        # A task may copy the module, hooks and all. So these are plain functions that look at whom they serve.
        def before(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            if module is watched:
                self._before_forward()

        def after(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
            return module.forward(*inputs) if module is watched and self._must_repeat_forward() else None

        watched.register_forward_pre_hook(before)
        watched.register_forward_hook(after)

    def adopt_new(self) -> bool:
        """Returns whether any tensor got another value."""
        if self._learner.is_fixed:
            return False
        present = self.present()
        for name, (earlier, value) in self._resumed.items():
            if name in present and (present[name] is not earlier or _kind(earlier) != self._known[name]):
                self.waiting[name] = value
                del self._known[name]
        self._resumed = {}
        new = {name: tensor for name, tensor in present.items() if _kind(tensor) != self._known.get(name)}
        values = {name: self.waiting.pop(name) for name in new if self._is_waiting(name, new[name])}
        if self.agree and (unsettled := {name: x for name, x in new.items() if name not in values}):
            values |= self.agree(unsettled)
        for name, value in values.items():
            new[name].data.copy_(value)
        self._known |= {name: _kind(tensor) for name, tensor in new.items()}
        if new:
            self.on_adopted(new)
        return bool(values)

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """For a validation, after which the module is put back as it was, and during which the group cannot answer."""
        kept = self.agree, self.on_adopted, dict(self.waiting), dict(self._known)
        self.agree, self.on_adopted = None, lambda tensors: None
        if self.waiting and self._learner.model.task:  # this member may still be waiting for its first round
            self._attach_parameters()
        yield
        self.agree, self.on_adopted, self.waiting, self._known = kept

    def _before_forward(self) -> None:
        self._before_pass = None
        if self.agree or self.waiting or self._resumed:
            self.adopt_new()
            buffers = {name: buffer.clone() for name, buffer in saved_buffers(self._learner.module).items()}
            self._before_pass = buffers, random_state.capture(self._learner.device, everything=False)

    def _must_repeat_forward(self) -> bool:
        if not self._before_pass:
            return False
        (buffers, generators), self._before_pass = self._before_pass, None
        is_changed = self.adopt_new()
        if self._checks_fit:
            self._checks_fit = False
            is_changed |= self._check_fit()
        if is_changed:
            put_back(saved_buffers(self._learner.module), buffers)
            random_state.restore(*generators)
        return is_changed

    def _check_fit(self) -> bool:
        """Returns whether any tensor got another value. A task may yet make tensors while it trains."""
        has_task = bool(self._learner.model.task)
        is_changed = has_task and not self._is_training and self._attach_parameters()
        present, aliases = self.present(), self._learner.module.state_dict()
        self.waiting = {name: x for name, x in self.waiting.items() if name in present or name not in aliases}
        if any(name in present or not (has_task and self._is_training) for name in self.waiting):
            raise self._misfit([])
        return is_changed

    def _attach_parameters(self) -> bool:
        """What a task added to a layer in training is still there in prediction, as it would be in one process."""
        layers = dict(self._learner.module.named_modules())
        for name, value in self.waiting.items():
            layer, _, key = name.rpartition(".")
            if layer in layers and getattr(layers[layer], key, None) is None:
                tensor = value.to(self._learner.device, copy=True)
                setattr(layers[layer], key, nn.Parameter(tensor, requires_grad=tensor.is_floating_point()))
        return self.adopt_new()

    def _is_waiting(self, name: str, tensor: Tensor) -> bool:
        return name in self.waiting and self.waiting[name].shape == tensor.shape

    def _may_appear(self, own: Tensors) -> bool:
        """Without a task, only a forward pass of the user's own Python module can make a tensor."""
        foreign = self._learner.model.foreign
        has_wrong_shape = any(name in own and not nn.parameter.is_lazy(own[name]) for name in self.waiting)
        return bool(foreign and foreign.factory) and not has_wrong_shape

    def _misfit(self, lacking: list[str]) -> RuntimeFault:
        present = self.present()
        causes: list[str] = []
        for name, value in self.waiting.items():
            if name in present:
                causes.insert(0, f"{name} is {list(value.shape)} there, and {list(present[name].shape)} in the model")
            else:
                causes.append(f"it has {name.removeprefix(_OWN)}, which the model lacks")
        causes += [f"it lacks {name}" for name in lacking]
        fix = "Check the model's `weights`"
        if self._learner.model.task:
            fix += ", or make in its `factory` what the task adds to it"
        return RuntimeFault(f"the initial weights do not fit: {'; '.join(causes[:6])}. {fix}.")


def _kind(tensor: Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype
