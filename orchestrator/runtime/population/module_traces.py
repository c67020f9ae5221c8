"""What a participant leaves in the user's own module beside the weights. The next one must not find it there."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn.modules.lazy import LazyModuleMixin

from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.optimizers.first_order import Tensors

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")
_NUMBERS: dict[type, torch.dtype] = {bool: torch.bool, int: torch.int64, float: torch.float64}
_UNSET = object()


@dataclass
class Traces:
    """How they differ from the module as it was made. An attribute's name is its layer's, a dot and its own."""

    attributes: dict[str, object] = field(default_factory=dict)  # among them modes, and buffers that are not weights
    contents: Tensors = field(default_factory=dict)  # of those attributes that were changed in place
    requires_grad: dict[str, bool] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.attributes or self.contents or self.requires_grad)

    def save(self) -> Tensors:
        """A checkpoint can keep the attributes that are tensors or numbers."""
        tensors = {name: x for name, x in self.attributes.items() if isinstance(x, Tensor) and _has_values(x)}
        numbers = {
            name: torch.tensor(value, dtype=_NUMBERS[type(value)])
            for name, value in self.attributes.items()
            if type(value) in _NUMBERS
        }
        flags = {name: torch.tensor(flag) for name, flag in self.requires_grad.items()}
        kinds = {"tensor/": tensors, "number/": numbers, "content/": self.contents, "requires_grad/": flags}
        return {key: x for kind, own in kinds.items() for key, x in prefixed(kind, own).items()}

    @classmethod
    def restored(cls, saved: Tensors) -> "Traces":
        attributes: dict[str, object] = {name: x.item() for name, x in under("number/", saved).items()}
        attributes.update(under("tensor/", saved))
        flags = {name: bool(flag) for name, flag in under("requires_grad/", saved).items()}
        return cls(attributes, under("content/", saved), flags)


class TraceKeeper:
    def __init__(self, learner: Learner, has_own_loops: bool) -> None:
        """With `has_own_loops`, each participant may hold on to the module's parameters, as an optimizer does."""
        self._learner, self._has_own_loops = learner, has_own_loops
        self._layers: dict[str, nn.Module] = {}
        self._were_lazy: set[str] = set()
        self._attributes: dict[str, object] = {}
        self._contents: Tensors = {}
        self._parameters: dict[str, tuple[Tensor, bool]] = {}  # each with whether it trains
        self._note_new()
        self._hooks = self._count_hooks()

    def put(self, traces: Traces) -> None:
        for name, value in traces.attributes.items():
            self._set(name, value)
        for name, content in traces.contents.items():
            tensor = self._attributes.get(name)
            if isinstance(tensor, Tensor):
                tensor.data.copy_(content)
        parameters = self._learner.parameters()
        for name, flag in traces.requires_grad.items():
            if name in parameters:
                parameters[name].requires_grad_(flag)

    def take(self) -> Traces:
        """The module is then as it was made, but for its weights."""
        self._note_new()
        self._require_same_structure()
        traces = Traces()
        for name, value in [each for layer in self._layers for each in self._attributes_of(layer)]:
            original = self._attributes.get(name, _UNSET)
            if not _is_same(value, original):
                traces.attributes[name] = value
                self._set(name, original)
        for name, content in self._contents.items():
            tensor = self._attributes[name]
            if isinstance(tensor, Tensor) and not torch.equal(tensor, content):
                traces.contents[name] = tensor.detach().clone()
                tensor.data.copy_(content)
        for name, parameter in self._learner.parameters().items():
            if parameter.requires_grad != self._parameters[name][1]:
                traces.requires_grad[name] = parameter.requires_grad
                parameter.requires_grad_(self._parameters[name][1])
        return traces

    def _note_new(self) -> None:
        """A forward pass may make layers and parameters. They are the group's, like the others."""
        for layer, module in self._learner.module.named_modules():
            if layer in self._layers:
                continue
            self._layers[layer] = module
            if isinstance(module, LazyModuleMixin):
                self._were_lazy.add(layer)
            for name, value in self._attributes_of(layer):
                self._attributes[name] = value
                if isinstance(value, Tensor) and _has_values(value):
                    self._contents[name] = value.detach().clone()
        for name, parameter in self._learner.parameters().items():
            self._parameters.setdefault(name, (parameter, parameter.requires_grad))

    def _attributes_of(self, layer: str) -> Iterator[tuple[str, object]]:
        module = self._layers[layer]
        yield f"{layer}.training", module.training
        if isinstance(module, torch.jit.ScriptModule) or layer in self._were_lazy:
            return
        for key in vars(module).keys() - _OF_EVERY_MODULE:
            yield f"{layer}.{key}", vars(module)[key]
        for key in module._non_persistent_buffers_set:
            yield f"{layer}.{key}", module._buffers.get(key)

    def _set(self, name: str, value: object) -> None:
        layer, _, key = name.rpartition(".")
        module = self._layers.get(layer)
        if module is None or key in module._modules or key in module._parameters:
            return
        if value is _UNSET:
            delattr(module, key)
        else:
            setattr(module, key, value)

    def _require_same_structure(self) -> None:
        learner = self._learner
        remade = [name for name, module in learner.module.named_modules() if module is not self._layers[name]]
        if self._has_own_loops:
            remade += [name for name, x in learner.parameters().items() if x is not self._parameters[name][0]]
        if remade:
            change = f"replaced {remade[0]} in"
        elif learner.model.task and self._count_hooks() > self._hooks:
            change = "left a hook on"
        else:
            return
        cause = f"it {change} the model, which all the `participants` of a worker share"
        raise RuntimeFault(f"{cause}. Do that in the model's `factory`, or give each participant a worker.")

    def _count_hooks(self) -> int:
        """Those that are not ours."""
        tables = [getattr(module, kind) for module in self._layers.values() for kind in _MODULE_HOOKS]
        tables += [getattr(x, kind, None) for x in self._learner.parameters().values() for kind in _TENSOR_HOOKS]
        hooks = (getattr(hook, "func", hook) for table in tables if table for hook in table.values())
        return sum(not getattr(hook, "__module__", "").startswith("orchestrator.") for hook in hooks)


def _has_values(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not nn.parameter.is_lazy(tensor)


def _is_same(first: object, second: object) -> bool:
    return first is second or (type(first) in _NUMBERS and type(first) is type(second) and first == second)
