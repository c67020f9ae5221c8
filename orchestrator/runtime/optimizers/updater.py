"""From gradients to new weights: penalties, clipping and the optimizer, wherever the weights are held."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from orchestrator.domain import model
from orchestrator.runtime.optimizers.first_order import Adam, Descent, GradientOptimizer, Tensors
from orchestrator.runtime.optimizers.parameter_groups import GroupedOptimizer
from orchestrator.runtime.optimizers.torch_classes import TorchOptimizer

_NORM_MARGIN = 1e-6  # as in `clip_grad_norm_`


def make_optimizer(settings: model.Optimizer) -> GradientOptimizer:
    if settings.groups:
        groups = [make_optimizer(each) for each in settings.groups]
        return GroupedOptimizer(settings, groups, rest=make_optimizer(replace(settings, groups=())))
    if settings.uses_torch_class:
        return TorchOptimizer(settings)
    return Adam(settings) if settings.type in ("adam", "adamw") else Descent(settings)


class Updater:
    def __init__(self, settings: model.Optimizer, l1: float = 0, l2: float = 0, sent_share: float = 1) -> None:
        """Where only a share of the numbers is sent, the others' wait acts as momentum, and both together overshoot."""
        calmer = settings.with_momentum_times(sent_share)
        self.optimizer = make_optimizer(calmer)
        self._rate_factor = calmer.lr / settings.lr
        self.settings = settings
        self._l1 = l1
        self._l2 = l2
        # Shards and pipeline stages set this to sum a figure over all the parts of their model.
        self.whole: Callable[[float], float] = lambda part: part

    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float = 0) -> None:
        """Penalties and clipping change the gradients in place."""
        with torch.no_grad():
            self.add_penalty(weights, gradients)
            self._clip(list(gradients.values()))
            if gradients:
                self.optimizer.step(weights, gradients, lr * self._rate_factor, lag)

    def add_penalty(self, weights: Tensors, gradients: Tensors) -> None:
        if self._l1 or self._l2:
            for name, gradient in gradients.items():
                self.penalise(weights[name].detach(), gradient)

    def penalise(self, weight: Tensor, gradient: Tensor) -> None:
        if self._l1:
            gradient.add_(weight.sgn(), alpha=self._l1)
        if self._l2:
            gradient.add_(weight, alpha=2 * self._l2)

    def penalty(self, weights: Tensor) -> float:
        if not (self._l1 or self._l2):
            return 0.0
        return float(self._l1 * weights.abs().sum() + self._l2 * weights.square().sum())

    def state(self) -> Tensors:
        """The optimizer's tensors, each named `slot/tensor`."""
        return {f"{slot}/{name}": x for name, slots in self.optimizer.state.items() for slot, x in slots.items()}

    def restore(self, state: Tensors, device: str) -> None:
        for key, value in state.items():
            slot, _, name = key.partition("/")
            self.optimizer.state.setdefault(name, {})[slot] = value.to(device, copy=True)

    def _clip(self, gradients: list[Tensor]) -> None:
        if bounds := self.settings.clip_range:
            for gradient in gradients:
                gradient.clamp_(*bounds)
        if most := self.settings.clip_norm:
            squares = sum(float(torch.linalg.vector_norm(gradient)) ** 2 for gradient in gradients)
            factor = most / (math.sqrt(self.whole(squares)) + _NORM_MARGIN)
            if factor < 1:
                for gradient in gradients:
                    gradient.mul_(factor)


def learning_rate(settings: model.Optimizer, iteration: int, iterations: int, epochs: int) -> float:
    """For the step after `iteration` are done, in a phase of `iterations` over `epochs`."""
    schedule = settings.schedule
    if not schedule:
        return settings.lr
    if iteration < schedule.warmup:
        return settings.lr * (iteration + 1) / schedule.warmup
    periods = iteration * epochs / max(1, iterations) / schedule.every
    if schedule.type == "step":
        return settings.lr * schedule.factor ** math.floor(periods)
    if schedule.type == "exponential":
        return settings.lr * math.pow(schedule.factor, periods)
    left = max(0.0, 1 - (iteration - schedule.warmup) / max(1, iterations - schedule.warmup))
    share = {"constant": 1.0, "linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2}[schedule.type]
    return schedule.final + (settings.lr - schedule.final) * share
