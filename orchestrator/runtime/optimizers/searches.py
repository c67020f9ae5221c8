"""Optimizers that look at a batch more than once to find their step. They see the weights as one vector."""

import itertools
from abc import ABC, abstractmethod
from typing import Protocol

import torch
from torch import Tensor

from orchestrator.domain import model
from orchestrator.runtime.learning.nested_state import from_tensors, to_tensors
from orchestrator.runtime.optimizers.torch_classes import instance_for

_TRIALS = 25  # of one step, before it is given up
_SUFFICIENT_DECREASE = 1e-4  # the constant of Armijo's condition
_LEAST_DAMPING = 1e-9


class Problem(Protocol):
    """What is minimised on one batch, penalty included. Each figure is for `weights` as they are when it is asked."""

    weights: Tensor
    gradient: Tensor

    def first_value(self) -> float: ...
    def value(self) -> float: ...
    def value_and_gradient(self) -> float: ...
    def jacobian(self) -> Tensor: ...


class Search(ABC):
    """One is made for each step, and only `state` lasts."""

    def __init__(self, settings: model.Optimizer, lr: float, problem: Problem, state: dict[str, Tensor]) -> None:
        self.settings = settings
        self.lr = lr
        self.problem = problem
        self.state = state
        self.iterations = settings.iterations or 1
        self.weights = problem.weights
        self.gradient = problem.gradient

    @abstractmethod
    def step(self) -> None:
        """Moves `weights` in place."""


class QuasiNewton(Search):
    """L-BFGS, afresh on each batch: curvature measured across two batches is noise."""

    def step(self) -> None:
        assert self.settings.history is not None
        self.weights.grad = self.gradient
        solver = torch.optim.LBFGS(
            [self.weights],
            lr=self.lr,
            max_iter=self.iterations,
            max_eval=self.iterations * _TRIALS,
            history_size=self.settings.history,
            line_search_fn="strong_wolfe",
        )
        solver.step(self.problem.value_and_gradient)


class LBFGS(Search):
    """`torch.optim.LBFGS` as it is, which carries its history from batch to batch."""

    def step(self) -> None:
        self.weights.grad = self.gradient
        solver = instance_for(self.settings, "the weights", self.weights)
        earlier = from_tensors(self.state) if self.state else {}
        if "d" in earlier and len(earlier["d"]) == len(self.weights):  # Otherwise other parameters train now.
            solver.state[self.weights] = earlier
        # The batch has had its first pass already, and another would move running statistics twice.
        passes = itertools.chain([self.problem.first_value], itertools.repeat(self.problem.value_and_gradient))
        solver.step(lambda: next(passes)())
        self.state.clear()
        self.state.update(to_tensors(solver.state[self.weights]))


class ConjugateGradient(Search):
    def step(self) -> None:
        value = self.problem.first_value()
        direction = -self.gradient
        length = self.lr
        for iteration in range(1, self.iterations + 1):
            before = self.gradient.clone()
            if direction.dot(before) >= 0:  # It leads uphill, so the search restarts.
                direction = -before
            length = self._line_search(direction, value, length)
            if not length or iteration == self.iterations:
                return
            value = self.problem.value_and_gradient()
            change = self.gradient - before if self.settings.method == "polak_ribiere" else self.gradient
            beta = (self.gradient.dot(change) / before.dot(before)).clamp(min=0)
            direction = beta * direction - self.gradient

    def _line_search(self, direction: Tensor, value: float, length: float) -> float:
        """Moves to the lowest point of a parabola through a trial step. Returns how far, or 0 if nothing is lower."""
        start = self.weights.clone()
        slope = float(direction.dot(self.gradient))
        leads_downhill = slope < 0  # which a slope of NaN does not
        if not leads_downhill:
            return 0.0

        def value_at(distance: float) -> float:
            torch.add(start, direction, alpha=distance, out=self.weights)
            return self.problem.value()

        for _ in range(_TRIALS):
            tried = value_at(length)
            bend = tried - value - slope * length
            lowest = min(-slope * length**2 / (2 * bend), 100 * length) if bend > 0 else 4 * length
            enough = value + _SUFFICIENT_DECREASE * slope * min(length, lowest)
            if lowest and value_at(lowest) <= min(enough, tried):
                return lowest
            if tried <= enough:
                value_at(length)
                return length
            length = max(min(lowest, length / 2), length / 10)
        self.weights.copy_(start)
        return 0.0


class LevenbergMarquardt(Search):
    """Heavily damped, it is gradient descent with a step of 1 / damping. So the damping starts at 1 / lr."""

    def step(self) -> None:
        self.state.setdefault("damping", torch.tensor(1 / self.lr, dtype=torch.float64))
        value = self.problem.first_value()
        for iteration in range(1, self.iterations + 1):
            if not self._descend(value) or iteration == self.iterations:
                return
            value = self.problem.value_and_gradient()

    def _descend(self, value: float) -> bool:
        """Raises the damping until a step leads below `value`. Returns whether one did."""
        start = self.weights.clone()
        gradient = self.gradient.double()
        jacobian = self.problem.jacobian().double() * 2**0.5
        is_wide = len(jacobian) < len(start)  # Then Woodbury's identity gives the smaller system.
        if is_wide:
            curvature, right_side = jacobian @ jacobian.T, jacobian @ gradient
        else:
            curvature, right_side = jacobian.T @ jacobian, gradient
        identity = torch.eye(len(curvature), dtype=torch.float64, device=start.device)
        damping = float(self.state["damping"])
        factor = self.settings.damping_factor or 10
        for _ in range(_TRIALS):
            solution, _ = torch.linalg.solve_ex(curvature + damping * identity, right_side)
            step = (gradient - jacobian.T @ solution) / damping if is_wide else solution
            self.weights.copy_(start - step)
            if self.problem.value() < value:
                self.state["damping"].fill_(max(damping / factor, _LEAST_DAMPING))
                return True
            damping *= factor
        self.weights.copy_(start)
        return False


SEARCHES: dict[str, type[Search]] = {
    "conjugate_gradient": ConjugateGradient,
    "quasi_newton": QuasiNewton,
    "lbfgs": LBFGS,
    "levenberg_marquardt": LevenbergMarquardt,
}
