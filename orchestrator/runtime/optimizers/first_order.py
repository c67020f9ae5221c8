"""Adam and SGD on named tensors.

They use PyTorch's functional forms, since its classes take a second and 70 MiB to load.
As under `torch.optim`, a tensor without a gradient is left alone, and each tensor counts its own steps.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from orchestrator.domain import model

Tensors = dict[str, Tensor]


class _AdamTensors(NamedTuple):
    weight: Tensor
    gradient: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor


class _AdamOptions(TypedDict):
    lr: float
    beta1: float
    beta2: float
    weight_decay: float
    eps: float
    amsgrad: bool
    maximize: bool


class GradientOptimizer(ABC):
    def __init__(self, settings: model.Optimizer) -> None:
        self.settings = settings
        self.state: dict[str, Tensors] = {}  # by the name of a tensor, and then of a slot

    @abstractmethod
    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float) -> None:
        """`lag` is the gradients' staleness: how many steps the weights have taken since those were computed."""

    def _slots(self, name: str, weight: Tensor, *slots: str) -> Tensors:
        """A weight's state. It starts afresh if the weight has changed its shape."""
        state = self.state.get(name)
        if state is None or state[slots[0]].shape != weight.shape:
            state = self.state[name] = {slot: weight.new_zeros(weight.shape) for slot in slots}
        elif state[slots[0]].dtype != weight.dtype:
            state.update({slot: state[slot].to(weight.dtype) for slot in slots})
        return state


class Adam(GradientOptimizer):
    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float) -> None:
        # The fused kernel rounds narrower types differently from `torch.optim`'s default, and needs plain strides.
        fused: dict[torch.device, list[_AdamTensors]] = {}
        plain: list[_AdamTensors] = []
        for name, gradient in gradients.items():
            weight = weights[name]
            state = self._slots(name, weight, "mean", "square")
            if "steps" not in state:
                state["steps"] = torch.zeros((), dtype=torch.float32, device=weight.device)
            tensors = _AdamTensors(weight, gradient, state["mean"], state["square"], state["steps"])
            if weight.dtype == torch.float32 and weight.is_contiguous() and gradient.is_contiguous():
                fused.setdefault(weight.device, []).append(tensors)
            else:
                plain.append(tensors)
        options = self._options(lr, lag)
        for group in fused.values():
            self._step_fused(group, options)
        if plain:
            self._step_plainly(plain, options)

    def _options(self, lr: float, lag: float) -> _AdamOptions:
        settings = self.settings
        return {
            "lr": lr / (1 + lag) ** 0.5,
            "beta1": (settings.beta1 or 0.0) / (1 + lag),  # Lag acts as momentum, and both together overshoot.
            "beta2": settings.beta2 or 0.0,
            "weight_decay": settings.weight_decay or 0.0,
            "eps": settings.eps or 0.0,
            "amsgrad": False,
            "maximize": False,
        }

    def _step_fused(self, group: list[_AdamTensors], options: _AdamOptions) -> None:
        """These are the kernels that `adam(fused=True)` calls. For a small model, it takes twice their time on top."""
        weights, gradients, means, squares, steps = zip(*group, strict=True)
        kernel = torch._fused_adamw_ if self.settings.type == "adamw" else torch._fused_adam_
        torch._foreach_add_(steps, 1)
        kernel(weights, gradients, means, squares, (), steps, **options)

    def _step_plainly(self, group: list[_AdamTensors], options: _AdamOptions) -> None:
        weights, gradients, means, squares, steps = map(list, zip(*group, strict=True))
        step = adamw if self.settings.type == "adamw" else adam  # `adam` can do both only from PyTorch 2.7 on.
        step(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            foreach=False,
            fused=False,
            has_complex=any(weight.is_complex() for weight in weights),
            **options,
        )


class Descent(GradientOptimizer):
    """Gradient descent, and with momentum its stochastic form."""

    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float) -> None:
        settings = self.settings
        velocities: list[Tensor | None] = [
            self._slots(name, weights[name], "velocity")["velocity"] if settings.momentum else None
            for name in gradients
        ]
        sgd(
            [weights[name] for name in gradients],
            list(gradients.values()),
            velocities,
            foreach=True,
            weight_decay=settings.weight_decay or 0.0,
            momentum=settings.momentum or 0.0,
            lr=lr / (1 + lag),
            dampening=0,
            nesterov=bool(settings.nesterov),
            maximize=False,
        )
