"""Adam and SGD on named tensors. PyTorch's functional forms spare the second and 70 MiB that its classes cost.

As under `torch.optim`, a tensor without a gradient is left alone, and each tensor counts its own steps.
"""

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from orchestrator.domain import model

Tensors = dict[str, Tensor]
AdamTensors = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # a weight, its gradient, two moments and a count of steps


class GradientOptimizer:
    def __init__(self, settings: model.Optimizer) -> None:
        self.settings = settings
        self.state: dict[str, Tensors] = {}  # by the name of a tensor, and then of a slot

    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float) -> None:
        """`lag` is the number of steps taken since the weights that the gradients are of."""
        raise NotImplementedError

    def _slots(self, name: str, weight: Tensor, *slots: str) -> Tensors:
        state = self.state.get(name)
        if state is None or state[slots[0]].shape != weight.shape:
            state = self.state[name] = {slot: weight.new_zeros(weight.shape) for slot in slots}
        elif state[slots[0]].dtype != weight.dtype:
            state.update({slot: state[slot].to(weight.dtype) for slot in slots})
        return state


class Adam(GradientOptimizer):
    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float) -> None:
        # The fused kernel rounds narrower types differently from `torch.optim`'s default, and needs plain strides.
        fused: list[AdamTensors] = []
        plain: list[AdamTensors] = []
        for name, gradient in gradients.items():
            weight = weights[name]
            state = self._slots(name, weight, "mean", "square")
            if "steps" not in state:
                state["steps"] = torch.zeros((), dtype=torch.float32, device=weight.device)
            can_fuse = weight.dtype == torch.float32 and weight.is_contiguous() and gradient.is_contiguous()
            (fused if can_fuse else plain).append((weight, gradient, state["mean"], state["square"], state["steps"]))
        for group in filter(None, (fused, plain)):
            self._step_group(group, group is fused, lr, lag)

    def _step_group(self, group: list[AdamTensors], is_fused: bool, lr: float, lag: float) -> None:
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
            beta1=(settings.beta1 or 0.0) / (1 + lag),  # lag acts as momentum, and both together overshoot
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
