"""Optimizers that look at a batch more than once to find their step. They see the weights as one vector."""

from typing import Protocol

import torch
from torch import Tensor

from orchestrator.domain import model

_TRIALS = 25  # of one step, before it is given up
_SUFFICIENT_DECREASE = 1e-4


class Problem(Protocol):
    """What is minimised on one batch, penalty included. Each figure is for `weights` as they are when it is asked."""

    weights: Tensor
    gradient: Tensor

    def first_value(self) -> float: ...
    def value(self) -> float: ...
    def value_and_gradient(self) -> float: ...
    def jacobian(self) -> Tensor: ...


class Search:
    """One is made for each step, and only `state` lasts."""

    def __init__(self, settings: model.Optimizer, lr: float, problem: Problem, state: dict[str, Tensor]) -> None:
        self.settings, self.lr, self.state = settings, lr, state
        self.weights, self.gradient = problem.weights, problem.gradient

    def step(self, problem: Problem) -> None:
        raise NotImplementedError


class QuasiNewton(Search):
    """L-BFGS, afresh on each batch: curvature measured across two batches is noise."""

    def step(self, problem: Problem) -> None:
        self.weights.grad, iterations = self.gradient, self.settings.iterations or 1
        options = {"max_iter": iterations, "max_eval": iterations * _TRIALS, "history_size": self.settings.history}
        solver = torch.optim.LBFGS([self.weights], lr=self.lr, line_search_fn="strong_wolfe", **options)
        solver.step(problem.value_and_gradient)


class ConjugateGradient(Search):
    def step(self, problem: Problem) -> None:
        value, direction, length = problem.first_value(), -self.gradient, self.lr
        for left in reversed(range(self.settings.iterations or 1)):
            before = self.gradient.clone()
            if direction.dot(before) >= 0:
                direction = -before
            length = self._search(problem, direction, value, length)
            if not length or not left:
                return
            value = problem.value_and_gradient()
            change = self.gradient - before if self.settings.method == "polak_ribiere" else self.gradient
            direction = (self.gradient.dot(change) / before.dot(before)).clamp(min=0) * direction - self.gradient

    def _search(self, problem: Problem, direction: Tensor, value: float, length: float) -> float:
        """Moves to the lowest point of a parabola through a trial step. Returns how far, or 0 if nothing is lower."""
        start, slope = self.weights.clone(), float(direction.dot(self.gradient))

        def value_at(distance: float) -> float:
            torch.add(start, direction, alpha=distance, out=self.weights)
            return problem.value()

        for _ in range(_TRIALS if slope < 0 else 0):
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

    def step(self, problem: Problem) -> None:
        self.state.setdefault("damping", torch.tensor(1 / self.lr, dtype=torch.float64))
        value = problem.first_value()
        for left in reversed(range(self.settings.iterations or 1)):
            if not self._descend(problem, value) or not left:
                return
            value = problem.value_and_gradient()

    def _descend(self, problem: Problem, value: float) -> bool:
        start, gradient, jacobian = self.weights.clone(), self.gradient.double(), problem.jacobian().double() * 2**0.5
        is_wide = len(jacobian) < len(start)  # then Woodbury's identity gives the smaller system
        curvature = jacobian @ jacobian.T if is_wide else jacobian.T @ jacobian
        identity = torch.eye(len(curvature), dtype=torch.float64, device=start.device)
        damping, factor = float(self.state["damping"]), self.settings.damping_factor or 10
        for _ in range(_TRIALS):
            solved = torch.linalg.solve_ex(curvature + damping * identity, jacobian @ gradient if is_wide else gradient)
            self.weights.copy_(start - ((gradient - jacobian.T @ solved[0]) / damping if is_wide else solved[0]))
            if problem.value() < value:
                self.state["damping"].fill_(max(damping / factor, 1e-9))
                return True
            damping *= factor
        self.weights.copy_(start)
        return False


SEARCHES: dict[str, type[Search]] = {
    "conjugate_gradient": ConjugateGradient,
    "quasi_newton": QuasiNewton,
    "levenberg_marquardt": LevenbergMarquardt,
}
