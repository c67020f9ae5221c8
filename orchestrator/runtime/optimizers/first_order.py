"""Adam and SGD on named tensors.

They use PyTorch's functional forms, since its classes take a second and 70 MiB to load.
As under `torch.optim`, a tensor without a gradient is left alone, and each tensor counts its own steps.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from orchestrator.domain import model

Tensors = dict[str, Tensor]


class _AdamTensors(NamedTuple):
    weight: Tensor
    gradient: Tensor
    mean: Tensor
    square: Tensor
    steps: Tensor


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
        fused: list[_AdamTensors] = []
        plain: list[_AdamTensors] = []
        for name, gradient in gradients.items():
            weight = weights[name]
            state = self._slots(name, weight, "mean", "square")
            if "steps" not in state:
                state["steps"] = torch.zeros((), dtype=torch.float32, device=weight.device)
            tensors = _AdamTensors(weight, gradient, state["mean"], state["square"], state["steps"])
            if weight.dtype == torch.float32 and weight.is_contiguous() and gradient.is_contiguous():
                fused.append(tensors)
            else:
                plain.append(tensors)
        if fused:
            self._step_group(fused, lr, lag, is_fused=True)
        if plain:
            self._step_group(plain, lr, lag, is_fused=False)

    def _step_group(self, group: list[_AdamTensors], lr: float, lag: float, *, is_fused: bool) -> None:
        settings = self.settings
        weights, gradients, means, squares, steps = map(list, zip(*group, strict=True))
        adam(
            weights,
            gradients,
            means,
            squares,
            [],
            steps,
            foreach=False,
            fused=is_fused,
            has_complex=not is_fused and any(weight.is_complex() for weight in weights),
            decoupled_weight_decay=settings.type == "adamw",
            amsgrad=False,
            beta1=(settings.beta1 or 0.0) / (1 + lag),  # Lag acts as momentum, and both together overshoot.
            beta2=settings.beta2 or 0.0,
            lr=lr / (1 + lag) ** 0.5,
            weight_decay=settings.weight_decay or 0.0,
            eps=settings.eps or 0.0,
            maximize=False,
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


def make_optimizer(settings: model.Optimizer) -> GradientOptimizer:
    return Adam(settings) if settings.type in ("adam", "adamw") else Descent(settings)
