"""The classes of `torch.optim` themselves, for all that first_order.py has no functional form of."""

import json
from typing import Any

import torch
from torch import Tensor

from orchestrator.domain import codes, model
from orchestrator.domain.tensor_names import short_name
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.optimizers.first_order import GradientOptimizer, Tensors

_ON_CPU = ("step", "mu_product")  # PyTorch keeps these slots there, wherever the weights are.


def instance_for(settings: model.Optimizer, name: str, weight: Tensor) -> torch.optim.Optimizer:
    class_name = codes.OPTIMIZERS[settings.type].torch_class
    if not hasattr(torch.optim, class_name):
        raise RuntimeFault(f"PyTorch {torch.__version__} has no {class_name}. Install a newer one, or use another.")
    try:
        made: torch.optim.Optimizer = getattr(torch.optim, class_name)([weight], **_keywords(settings))
    except (TypeError, ValueError) as error:
        cause = f"torch.optim.{class_name} refuses {short_name(name)}: {str(error).rstrip('.')}"
        raise RuntimeFault(
            f"{cause}. Check its `args`, or give that tensor another `type` in `param_groups`."
        ) from None
    return made


def _keywords(settings: model.Optimizer) -> dict[str, Any]:
    keywords = {
        "lr": settings.lr,
        "weight_decay": settings.weight_decay,
        "momentum": settings.momentum,
        "nesterov": settings.nesterov,
        "betas": None if settings.beta1 is None else (settings.beta1, settings.beta2),
        "eps": settings.eps,
        "max_iter": settings.iterations,
        "history_size": settings.history,
    }
    own = {key: tuple(x) if isinstance(x, list) else x for key, x in json.loads(settings.arguments).items()}
    return {key: value for key, value in keywords.items() if value is not None} | own


class TorchOptimizer(GradientOptimizer):
    """Each tensor has an instance of its own, since tensors may come, go and change their shapes."""

    def __init__(self, settings: model.Optimizer) -> None:
        super().__init__(settings)
        self._instances: dict[str, tuple[torch.optim.Optimizer, Tensor]] = {}  # each with its alias of the weight

    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float) -> None:
        for name, gradient in gradients.items():
            optimizer, alias = self._instance(name, weights[name])
            alias.data = weights[name].data
            alias.grad = gradient.to_sparse(1) if isinstance(optimizer, torch.optim.SparseAdam) else gradient
            optimizer.param_groups[0]["lr"] = lr / (1 + lag)
            optimizer.step()
            alias.grad = None
            self.state[name] = {slot: torch.as_tensor(x) for slot, x in optimizer.state[alias].items() if x is not None}

    def _instance(self, name: str, weight: Tensor) -> tuple[torch.optim.Optimizer, Tensor]:
        if name in self._instances:
            optimizer, alias = self._instances[name]
            if (alias.shape, alias.dtype) == (weight.shape, weight.dtype):
                return optimizer, alias
            del self.state[name]
        alias = weight.detach()
        optimizer = instance_for(self.settings, name, alias)
        for slot, value in self.state.get(name, {}).items():  # from a checkpoint
            if slot == "step" and not value.is_floating_point():
                optimizer.state[alias][slot] = int(value)
            else:
                optimizer.state[alias][slot] = value.cpu() if slot in _ON_CPU else value
        self._instances[name] = optimizer, alias
        return optimizer, alias
