"""Which parts of a module are in training mode."""

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from orchestrator.runtime.learning.generated_module import own_module

_WAS_SINGLE = "_deploy_was_single"


def start_training(module: nn.Module) -> None:
    """A layer that the user put in eval mode stays so, unless the whole module is in it, as a loaded one is."""
    own = own_module(module)
    if own is None:
        own = module
    frozen = []
    if own.training:
        frozen = [part for part in own.modules() if not part.training]
    module.train()
    for part in frozen:
        part.training = False


def batch_norms(module: nn.Module) -> list[nn.Module]:
    def is_scripted_norm(part: nn.Module) -> bool:
        return isinstance(part, torch.jit.ScriptModule) and "BatchNorm" in getattr(part, "original_name", "")

    return [part for part in module.modules() if isinstance(part, _BatchNorm) or is_scripted_norm(part)]


class SingleRows:
    """One value has no variance, so PyTorch's batch norms refuse it. They use their running statistics for it here."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._paused: list[nn.Module] = []  # the scripted norms that are in eval mode for one batch

    def before_batch(self, rows: int, is_training: bool) -> None:
        if is_training:  # A validation puts the modes back itself.
            for norm in self._paused:
                norm.training = True
            self._paused = []
        if rows > 1:
            return
        for norm in batch_norms(self._module):
            if not isinstance(norm, torch.jit.ScriptModule):
                _guard(norm)
            elif norm.training and norm.original_name == "BatchNorm1d":  # TorchScript takes no hooks.
                norm.training = False
                self._paused.append(norm)


def _guard(norm: nn.Module) -> None:
    """It takes hooks, since only the layer's input shows whether a row is one value or a whole picture."""
    if _before not in norm._forward_pre_hooks.values():
        norm.register_forward_pre_hook(_before)
        norm.register_forward_hook(_after)


def _before(norm: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
    [values] = inputs
    if values.numel() != values.shape[1]:
        return None
    setattr(norm, _WAS_SINGLE, norm.training)
    norm.training = False
    return (torch.cat([values, values]),)  # A norm without running statistics needs two values even in eval mode.


def _after(norm: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
    if _WAS_SINGLE not in vars(norm):
        return None
    norm.training = vars(norm).pop(_WAS_SINGLE)
    return output[:1]
