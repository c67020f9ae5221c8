"""What a worker has to report of a phase: losses, scores and the task's counters."""

import math
from typing import Any

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.transport.roles import Membership

MAX_COUNTERS, MAX_NAME, CURVE_POINTS = 100, 100, 128


class TrainingLog:
    def __init__(self, phase: Membership, model: str, epochs: int, saved: dict[str, Any] | None) -> None:
        self._progress, self._model = phase.status.untyped, model
        self.entries = saved or {
            "losses": [0.0] * epochs,
            "samples": [0] * epochs,
            "added": {},
            "set": {},
            "curve": [],
            "stride": 1,
            "scored": 0,
        }
        self._publish()

    def restore(self, entries: dict[str, Any]) -> None:
        self.entries = entries
        self._publish()

    def add_loss(self, epoch: int, loss: float, rows: int, iteration: int) -> None:
        if not math.isfinite(loss):
            raise self.divergence(f"its loss became {loss} in epoch {epoch + 1}")
        losses, samples = self.entries["losses"], self.entries["samples"]
        losses[epoch] += loss * rows
        samples[epoch] += rows
        self._progress["loss"] = (losses[epoch], samples[epoch]) if rows else (loss, 1)
        self._plot([iteration, loss * rows, rows, 1])

    def _plot(self, point: list[float]) -> None:
        """A point is its last iteration, then sums of loss, rows and reports. Neighbours merge to keep them few."""
        curve = self.entries["curve"]
        if curve and curve[-1][3] < self.entries["stride"]:
            curve[-1] = _merged(curve[-1], point)
            return
        if len(curve) == CURVE_POINTS:
            curve[:] = map(_merged, curve[::2], curve[1::2])
            self.entries["stride"] *= 2
        curve.append(point)

    def count(self, name: str, value: float, adds: bool) -> None:
        added, fixed = self.entries["added"], self.entries["set"]
        value = value.item() if hasattr(value, "item") else value
        if not isinstance(name, str) or len(name) > MAX_NAME or len({name, *added, *fixed}) > MAX_COUNTERS:
            raise RuntimeFault(f"a task has at most {MAX_COUNTERS} counters, named in up to {MAX_NAME} characters.")
        if not math.isfinite(value):
            raise RuntimeFault(f"the counter {name} was given {value}. Give it a finite number.")
        if adds:
            holder = fixed if name in fixed else added
            holder[name] = holder.get(name, 0) + value
        else:
            added.pop(name, None)
            fixed[name] = value
        self._publish()

    def divergence(self, symptom: str) -> RuntimeFault:
        return RuntimeFault(f"{symptom}. Lower models.{self._model}.optimizer.lr.")

    def _publish(self) -> None:
        # Copies, since another thread reads them.
        self._progress["counters"] = {kind: dict(self.entries[kind]) for kind in ("added", "set")}


def _merged(first: list[float], second: list[float]) -> list[float]:
    return [second[0], first[1] + second[1], first[2] + second[2], first[3] + second[3]]
