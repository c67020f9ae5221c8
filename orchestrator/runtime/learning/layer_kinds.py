"""Notice that a task has swapped a layer without weights, such as an activation. A weights file would not show it."""

from torch import nn

from orchestrator.domain.tensor_names import BODY
from orchestrator.runtime.host import RuntimeFault


def layer_kinds(module: nn.Module) -> dict[str, str]:
    """The class name of each layer that has no tensors and no layers of its own."""
    bare = ((name, part) for name, part in module.named_modules() if not (part._modules or part.state_dict()))
    return {name: type(part).__name__ for name, part in bare if name.startswith(BODY)}


def require_layers(module: nn.Module, swapped: dict[str, str]) -> None:
    present = {name: type(part).__name__ for name, part in module.named_modules()}
    for name, kind in swapped.items():
        if present.get(name) != kind:
            cause = f"the task trained with a {kind} as {name}, where the model has {present.get(name, 'no layer')}"
            raise RuntimeFault(f"{cause}. Make that change in the model itself, or in the task's predict too.")
