"""What a worker has to report of a phase: its losses and its task's counters."""

import math

import torch
from torch import Tensor

from orchestrator.protocol.saved_state import CurvePoint, LogState, LossSum
from orchestrator.protocol.status import Counters, Status
from orchestrator.runtime.host import RuntimeFault

MAX_COUNTERS = 100
MAX_NAME = 100
CURVE_POINTS = 128


class TrainingLog:
    def __init__(self, status: Status, model: str, state: LogState) -> None:
        self._status, self._model = status, model
        self.restore(state)

    def restore(self, state: LogState) -> None:
        self.state = state
        self._status.counters = state.counters

    def add_loss(self, epoch: int, loss: float, rows: int, iteration: int) -> None:
        """`loss` is a mean over the rows."""
        if not math.isfinite(loss):
            raise self.divergence(f"its loss became {loss} in epoch {epoch + 1}")
        state, added = self.state, LossSum(loss * rows, rows)
        state.total = state.total.plus(added)
        state.epochs[epoch] = state.epochs[epoch].plus(added) if epoch in state.epochs else added
        self._status.loss = state.epochs[epoch] if rows else (loss, 1)
        self._plot(CurvePoint(iteration, added.loss, rows, reports=1))

    def hand_over_finished_epochs(self) -> dict[int, LossSum]:
        """The latest epoch stays, so that no sum depends on when the checks came."""
        epochs = self.state.epochs
        latest = max(epochs, default=0)
        return {epoch: epochs.pop(epoch) for epoch in list(epochs) if epoch != latest}

    def count(self, name: str, value: float | Tensor, adds: bool) -> None:
        added, fixed = dict(self.state.counters.added), dict(self.state.counters.fixed)
        number = value if type(value) in (int, float) else torch.as_tensor(value).item()
        assert not isinstance(number, Tensor)
        if not isinstance(name, str) or len(name) > MAX_NAME or len({name, *added, *fixed}) > MAX_COUNTERS:
            raise RuntimeFault(f"a task has at most {MAX_COUNTERS} counters, named in up to {MAX_NAME} characters.")
        if not math.isfinite(number):
            raise RuntimeFault(f"the counter {name} was given {number}. Give it a finite number.")
        if adds:
            holder = fixed if name in fixed else added
            holder[name] = holder.get(name, 0) + number
        else:
            added.pop(name, None)
            fixed[name] = number
        self._status.counters = self.state.counters = Counters(added, fixed)

    def divergence(self, symptom: str) -> RuntimeFault:
        return RuntimeFault(f"{symptom}. Lower models.{self._model}.optimizer.lr.")

    def _plot(self, point: CurvePoint) -> None:
        """When the curve is full, its points merge in pairs."""
        curve = self.state.curve
        if curve and point.iteration < curve[-1].iteration:  # A quick member can train twice from the same round.
            point = point._replace(iteration=curve[-1].iteration)
        if curve and curve[-1].reports < self.state.stride:
            curve[-1] = _merged(curve[-1], point)
            return
        if len(curve) == CURVE_POINTS:
            curve[:] = map(_merged, curve[::2], curve[1::2])
            self.state.stride *= 2
        curve.append(point)


def _merged(first: CurvePoint, second: CurvePoint) -> CurvePoint:
    return CurvePoint(
        second.iteration, first.loss + second.loss, first.rows + second.rows, first.reports + second.reports
    )
