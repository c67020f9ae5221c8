"""Put a module back as it was, after forward passes that must leave no trace."""

import torch
from torch import Tensor, nn

_REGISTRIES = ("_parameters", "_buffers", "_modules")


class Snapshot:
    """A forward pass may move running statistics, rewrite weights, count its calls or make new layers."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._values = {name: tensor.detach().clone() for name, tensor in _tensors(module).items()}
        self._modes = [(part, part.training) for part in module.modules()]
        self._attributes = [
            (part, {key: dict(value) if key in _REGISTRIES else value for key, value in vars(part).items()})
            for part in module.modules()
            if _is_plain(part)
        ]

    def restore(self) -> None:
        for part, attributes in self._attributes:
            vars(part).clear()
            vars(part).update(attributes)
        for part, mode in self._modes:
            part.training = mode
        put_back(_tensors(self._module), self._values)


def put_back(tensors: dict[str, Tensor], values: dict[str, Tensor]) -> None:
    for name, tensor in tensors.items():
        if name in values and values[name].shape == tensor.shape and tensor.layout == torch.strided:
            tensor.data.copy_(values[name])


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    named = (*module.named_parameters(), *module.named_buffers())
    return {name: tensor for name, tensor in named if not nn.parameter.is_lazy(tensor)}


def _is_plain(part: nn.Module) -> bool:
    """TorchScript keeps its attributes elsewhere, and a lazy layer cannot be made lazy again."""
    return isinstance(part._parameters, dict) and not isinstance(part, nn.modules.lazy.LazyModuleMixin)
