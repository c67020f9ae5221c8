"""Tensors that a module makes after it was built: in a forward pass, as lazy layers do, or at a task's hand.

Such a tensor starts from the random generator of whoever makes it. It must take its saved value instead if it has one,
and in a group the value that all members agree on.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from orchestrator.domain.tensor_names import BODY, OWN_MODULE
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning import random_state
from orchestrator.runtime.learning.generated_module import own_module, parts_of
from orchestrator.runtime.learning.learner import Learner, saved_buffers
from orchestrator.runtime.learning.personal import PersonalTensors
from orchestrator.runtime.learning.snapshot import put_back
from orchestrator.runtime.optimizers.first_order import Tensors


class _BeforePass(NamedTuple):
    """What a forward pass may change, and what is put back if the pass must be repeated."""

    buffers: Tensors
    generators: Tensors


class _Restored(NamedTuple):
    tensor: Tensor  # the module's, when the checkpoint was loaded
    value: Tensor  # the checkpoint's


class LateTensors:
    def __init__(self, learner: Learner, personal: PersonalTensors | None = None) -> None:
        self._learner = learner
        self.waiting: Tensors = {}  # values of tensors that the module has not made yet
        self.agree: Callable[[Tensors], Tensors] | None = None  # gives the group's values for new tensors
        self.on_adopted: Callable[[Tensors], None] = lambda tensors: None
        self.personal = personal  # None of those may come late.
        self._known = {name: _kind(tensor) for name, tensor in self.present().items()}
        self._resumed: dict[str, _Restored] = {}
        self._before_pass: _BeforePass | None = None
        self._must_check_fit = False
        self._is_training = False
        self._is_watching = False

    def present(self) -> Tensors:
        return self._learner.parameters() | saved_buffers(self._learner.module)

    def load(self, tensors: Tensors) -> None:
        """Buffers that `tensors` lacks stay as they are. Tensors that the module lacks wait until it makes them."""
        module = self._learner.module
        own = module.state_dict(keep_vars=True)
        given = self.with_full_names(tensors)
        made = {name: x for name, x in own.items() if not nn.parameter.is_lazy(x)}
        fitting = {name: x for name, x in given.items() if name in made and made[name].shape == x.shape}
        self.waiting = {name: x for name, x in given.items() if name not in fitting}
        lacking = [name for name, _ in module.named_parameters() if name not in given]
        if lacking or (self.waiting and not self._may_appear(own)):
            raise self._misfit(lacking)
        module.load_state_dict(fitting, strict=False)
        if self.waiting:
            self.watch()

    def expect_all(self, is_training: bool) -> None:
        """Have the first forward pass check that the loaded tensors have found their places."""
        self._must_check_fit = bool(self.waiting)
        self._is_training = is_training

    def expect_remade(self, tensors: Tensors) -> None:
        """A resumed task runs its set-up again, and a layer that it replaces there must get its saved value back."""
        if self._learner.model.task:
            present = self.present()
            self._resumed = {name: _Restored(present[name], tensors[name]) for name in present if name in tensors}
            self.watch()

    def watch(self) -> None:
        """Look for new tensors around each forward pass. That takes hooks, since a task may call the module itself."""
        watched = own_module(self._learner.module)
        if watched is None:
            watched = parts_of(self._learner.module).body
        if self._is_watching or self._learner.is_fixed or isinstance(watched, torch.jit.ScriptModule):
            return
        self._is_watching = True

        # A task may copy the module, hooks and all. So these are plain functions, which ignore a copy.
        def before(module: nn.Module, inputs: tuple[Any, ...]) -> None:
            if module is watched:
                self._before_forward()

        def after(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
            if module is watched and self._must_repeat_forward():
                return module.forward(*inputs)
            return None

        watched.register_forward_pre_hook(before)
        watched.register_forward_hook(after)

    def adopt_new(self) -> bool:
        """Give each new tensor its saved value, or its group's. Returns whether any tensor got another value."""
        if self._learner.is_fixed:
            return False
        present = self.present()
        for name, (earlier, value) in self._resumed.items():
            is_remade = name in present and (present[name] is not earlier or _kind(earlier) != self._known[name])
            if is_remade:
                self.waiting[name] = value
                del self._known[name]
        self._resumed = {}
        new = {name: tensor for name, tensor in present.items() if _kind(tensor) != self._known.get(name)}
        if self.personal:
            self.personal.refuse_late(new)
        values = {name: self.waiting.pop(name) for name in new if self._is_waiting(name, new[name])}
        unsettled = {name: tensor for name, tensor in new.items() if name not in values}
        if self.agree and unsettled:
            values |= self.agree(unsettled)
        for name, value in values.items():
            new[name].data.copy_(value)
        self._known |= {name: _kind(tensor) for name, tensor in new.items()}
        if new:
            self.on_adopted(new)
        return bool(values)

    @contextlib.contextmanager
    def tentatively(self) -> Iterator[None]:
        """For a validation. The group is not asked about tensors that appear in it, and they are forgotten after."""
        agree, on_adopted = self.agree, self.on_adopted
        waiting, known = dict(self.waiting), dict(self._known)
        self.agree = None
        self.on_adopted = lambda tensors: None
        if self.waiting and self._learner.model.task:  # The task may not have trained here yet.
            self._attach_parameters()
        yield
        self.agree, self.on_adopted = agree, on_adopted
        self.waiting, self._known = waiting, known

    def with_full_names(self, tensors: Tensors) -> Tensors:
        """A file that was saved from the user's own module lacks the prefix that the generated wrapper adds."""
        if not self._learner.model.foreign or any(name.startswith(BODY) for name in tensors):
            return tensors
        own = self._learner.module.state_dict(keep_vars=True)
        return {name if name in own else OWN_MODULE + name: tensor for name, tensor in tensors.items()}

    def _before_forward(self) -> None:
        self._before_pass = None
        if self.agree or self.waiting or self._resumed:
            self.adopt_new()
            buffers = {name: buffer.clone() for name, buffer in saved_buffers(self._learner.module).items()}
            generators, _ = random_state.capture(self._learner.device, everything=False)
            self._before_pass = _BeforePass(buffers, generators)

    def _must_repeat_forward(self) -> bool:
        """A pass that made a tensor has used its random first value. It is repeated if that value is replaced."""
        before = self._before_pass
        if before is None:
            return False
        self._before_pass = None
        is_changed = self.adopt_new()
        if self._must_check_fit:
            self._must_check_fit = False
            is_changed |= self._check_fit()
        if is_changed:
            put_back(saved_buffers(self._learner.module), before.buffers)
            random_state.restore(before.generators, None)
        return is_changed

    def _check_fit(self) -> bool:
        """Raises if a loaded tensor has found no place. Returns whether any tensor got another value."""
        has_task = bool(self._learner.model.task)
        is_changed = has_task and not self._is_training and self._attach_parameters()
        present = self.present()
        aliases = self._learner.module.state_dict().keys() - present.keys()  # further names of tied tensors
        self.waiting = {name: value for name, value in self.waiting.items() if name not in aliases}
        may_yet_be_made = has_task and self._is_training
        has_wrong_shape = any(name in present for name in self.waiting)
        if has_wrong_shape or (self.waiting and not may_yet_be_made):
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
        """Only a task, or a forward pass of the user's own Python module, can make a tensor."""
        if self._learner.model.task:
            return True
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
                causes.append(f"it has {name.removeprefix(OWN_MODULE)}, which the model lacks")
        causes += [f"it lacks {name}" for name in lacking]
        fix = "Check the model's `weights`"
        if self._learner.model.task:
            fix += ", or make in its `factory` what the task adds to it"
        return RuntimeFault(f"the initial weights do not fit: {'; '.join(causes[:6])}. {fix}.")


def _kind(tensor: Tensor) -> tuple[torch.Size, torch.dtype]:
    return tensor.shape, tensor.dtype
