"""From a gradient to new weights: penalties, clipping and the optimizer, wherever the weights are held."""

import functools
import math
from collections.abc import Callable
from typing import Any

from torch import Tensor

from orchestrator.formats import model
from orchestrator.runtime.training.optimizers import Optimizer, make_optimizer


class Updater:
    def __init__(self, settings: model.Optimizer, weights: Tensor, gradient: Tensor, l1: float, l2: float) -> None:
        self._settings, self._weights, self._gradient, self._l1, self._l2 = settings, weights, gradient, l1, l2
        self.whole: Callable[[float], float] = lambda part: part  # sums a figure over the holders of a split model

    @functools.cached_property
    def optimizer(self) -> Optimizer:
        """Made at first use: a worker whose server takes the steps needs none of its state."""
        return make_optimizer(self._settings, self._weights, self._gradient)

    def step(self, lr: float, problem: Any = None, lag: float = 0) -> None:
        self.add_penalty()
        if self._settings.clip_range:
            self._gradient.clamp_(*self._settings.clip_range)
        if most := self._settings.clip_norm:
            norm = math.sqrt(self.whole(float(self._gradient.norm()) ** 2))
            if norm > most:
                self._gradient.mul_(most / norm)
        self.optimizer.lr, self.optimizer.lag = lr, lag
        self.optimizer.step(problem)

    def add_penalty(self) -> None:
        if self._l1:
            self._gradient.add_(self._weights.sign(), alpha=self._l1)
        if self._l2:
            self._gradient.add_(self._weights, alpha=2 * self._l2)

    def penalty(self) -> float:
        weights = self._weights
        return float((self._l1 and self._l1 * weights.abs().sum()) + (self._l2 and self._l2 * weights.square().sum()))

    def state(self) -> dict[str, Tensor]:
        return self.optimizer.state if "optimizer" in vars(self) else {}

    def restore(self, state: dict[str, Tensor]) -> None:
        for name, value in state.items():
            self.optimizer.state[name].copy_(value)


def learning_rate(settings: model.Optimizer, iteration: int, iterations: int, epochs: int) -> float:
    """For the step after `iteration` are done, in a phase of `iterations` over `epochs`."""
    schedule = settings.schedule
    if not schedule:
        return settings.lr
    if iteration < schedule.warmup:
        return settings.lr * (iteration + 1) / schedule.warmup
    left = max(0.0, 1 - (iteration - schedule.warmup) / max(1, iterations - schedule.warmup))
    periods = iteration * epochs / max(1, iterations) / schedule.every
    if schedule.type in ("step", "exponential"):
        return float(settings.lr * schedule.factor ** (math.floor(periods) if schedule.type == "step" else periods))
    share = {"constant": 1.0, "linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2}[schedule.type]
    return schedule.final + (settings.lr - schedule.final) * share
