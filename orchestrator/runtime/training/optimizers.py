"""Optimizers on one flat buffer. PyTorch's functional forms spare the second and 70 MiB that its classes cost."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from orchestrator.formats import model

if TYPE_CHECKING:
    from orchestrator.runtime.training.learner import Problem

_TRIALS = 25  # of one step, before it is given up
_SUFFICIENT_DECREASE = 1e-4


class Optimizer:
    def __init__(self, settings: model.Optimizer, weights: Tensor, gradient: Tensor) -> None:
        self.settings, self.weights, self.gradient, self.lr = settings, weights, gradient, settings.lr
        self.lag = 0.0  # the steps taken since the weights that the gradient is of
        self.state = self._first_state()

    def _first_state(self) -> dict[str, Tensor]:
        return {}

    def step(self, problem: "Problem") -> None:
        """The gradient is that of `problem` at the current weights."""
        raise NotImplementedError


class Adam(Optimizer):
    def _first_state(self) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(self.weights) for name in ("mean", "square")}
        return moments | {"steps": self.weights.new_zeros(())}

    def step(self, problem: "Problem") -> None:
        settings, state, decay = self.settings, self.state, self.settings.weight_decay or 0.0
        lr = self.lr / (1 + self.lag) ** 0.5
        if settings.type == "adamw":
            self.weights.mul_(1 - lr * decay)
            decay = 0.0
        tensors: tuple[list[Tensor], ...]
        tensors = [self.weights], [self.gradient], [state["mean"]], [state["square"]], [], [state["steps"]]
        beta1 = (settings.beta1 or 0.0) / (1 + self.lag)  # lag acts as momentum, and both together overshoot
        options = {"beta1": beta1, "beta2": settings.beta2, "eps": settings.eps, "weight_decay": decay}
        adam(*tensors, lr=lr, amsgrad=False, maximize=False, fused=True, **options)


class Descent(Optimizer):
    """Gradient descent, and with momentum its stochastic form."""

    def _first_state(self) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(self.weights)} if self.settings.momentum else {}

    def step(self, problem: "Problem") -> None:
        settings, tensors = self.settings, ([self.weights], [self.gradient], [self.state.get("velocity")])
        options = {"momentum": settings.momentum or 0.0, "nesterov": bool(settings.nesterov), "dampening": 0}
        lr = self.lr / (1 + self.lag)
        sgd(*tensors, lr=lr, weight_decay=settings.weight_decay, maximize=False, foreach=False, **options)


class QuasiNewton(Optimizer):
    """L-BFGS, afresh on each batch: curvature measured across two batches is noise."""

    def step(self, problem: "Problem") -> None:
        self.weights.grad, iterations = self.gradient, self.settings.iterations or 1
        options = {"max_iter": iterations, "max_eval": iterations * _TRIALS, "history_size": self.settings.history}
        solver = torch.optim.LBFGS([self.weights], lr=self.lr, line_search_fn="strong_wolfe", **options)
        solver.step(problem.value_and_gradient)


class ConjugateGradient(Optimizer):
    def step(self, problem: "Problem") -> None:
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

    def _search(self, problem: "Problem", direction: Tensor, value: float, length: float) -> float:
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


class LevenbergMarquardt(Optimizer):
    """Heavily damped, it is gradient descent with a step of 1 / damping. So the damping starts at 1 / lr."""

    def _first_state(self) -> dict[str, Tensor]:
        return {"damping": torch.tensor(1 / self.lr, dtype=torch.float64)}

    def step(self, problem: "Problem") -> None:
        value = problem.first_value()
        for left in reversed(range(self.settings.iterations or 1)):
            if not self._descend(problem, value) or not left:
                return
            value = problem.value_and_gradient()

    def _descend(self, problem: "Problem", value: float) -> bool:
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


_KINDS = {
    "gradient_descent": Descent,
    "conjugate_gradient": ConjugateGradient,
    "sgd": Descent,
    "quasi_newton": QuasiNewton,
    "levenberg_marquardt": LevenbergMarquardt,
    "adam": Adam,
    "adamw": Adam,
}


def make_optimizer(settings: model.Optimizer, weights: Tensor, gradient: Tensor) -> Optimizer:
    return _KINDS[settings.type](settings, weights, gradient)
