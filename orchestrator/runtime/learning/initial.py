"""A model's first weights."""

from collections.abc import Callable

import torch

from orchestrator.domain.model import Model
from orchestrator.protocol.fit import Fit
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.random_state import reseed


def new_module(make: Callable[[], torch.nn.Module], model: Model, seed: str, fit: Fit) -> torch.nn.Module:
    reseed(seed)
    module = make()
    is_loaded = bool(model.foreign and model.foreign.torchscript)  # Any other module has just drawn its defaults.
    if model.init and (model.init != "default" or is_loaded):
        draw(module, model.init)
    set_statistics(module, fit.get("buffers", {}))
    return module


def set_statistics(module: torch.nn.Module, values: dict[str, list[float]]) -> None:
    """Values for buffers that the module lacks are ignored, since a pipeline's stage has only some layers."""
    for name, buffer in module.named_buffers():
        if name in values:
            buffer.copy_(torch.tensor(values[name]))


def draw(module: torch.nn.Module, initializer: str) -> None:
    """Biases become 0. Other vectors, such as a norm's gains, stay as they are."""
    for name, parameter in module.named_parameters():
        if torch.nn.parameter.is_lazy(parameter):
            raise RuntimeFault(f"`init` cannot draw {name}, which a lazy layer has yet to make. Remove `init`.")
        if parameter.dim() > 1 and initializer == "default":
            torch.nn.init.kaiming_uniform_(parameter, a=5**0.5)  # as PyTorch's own layers do
        elif parameter.dim() > 1:
            getattr(torch.nn.init, f"{initializer}_")(parameter)
        elif "bias" in name:
            torch.nn.init.zeros_(parameter)
