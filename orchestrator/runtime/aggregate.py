"""The base of users' own aggregates. As it stands, it is FedAvg."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from orchestrator.runtime.learning.shared_weights import add_change

__all__ = ["Aggregate", "Update"]


class Update:
    """What one participant made of a round."""

    def __init__(
        self, participant: int, rows: int, delta: dict[str, Tensor], extras: dict[str, Tensor], start: dict[str, Tensor]
    ) -> None:
        self.participant = participant
        self.rows = rows
        self.delta = delta  # its weights after the round, minus those before
        self.extras = extras  # what its task gave to `context.send`
        self._start = start

    @functools.cached_property
    def weights(self) -> dict[str, Tensor]:
        """Its weights after the round."""
        weights = {name: value.clone() for name, value in self._start.items()}
        for name, value in weights.items():
            add_change(value, self.delta[name])
        return weights


class Aggregate:
    """One is made on the group's server for each training phase. Override `select`, `combine` or both.

    All the attributes here are set before `__init__` runs.
    """

    config: dict[str, Any]
    state: dict[str, Any]  # Checkpoints keep it.
    participants: int  # They are numbered from 0.
    fraction: float
    round: int  # the one in hand, from 1
    trainable: list[str]  # the names in `combine` that are trained, and so are no running statistics
    _draw: Callable[[Sequence[int]], list[int]]
    _send: Callable[[str, object], None]

    def select(self, available: Sequence[int]) -> Sequence[int]:
        """The numbers of those who train in this round. As it stands, `fraction` of them by the seed."""
        return self._draw(available)

    def combine(self, weights: dict[str, Tensor], updates: list[Update]) -> dict[str, Tensor]:
        """The group's new weights. The updates come in the order of their participants' numbers."""
        rows = sum(update.rows for update in updates)
        return {
            name: value + sum(update.delta[name] * (update.rows / rows) for update in updates)
            for name, value in weights.items()
        }

    def send(self, name: str, tensor: object) -> None:
        """From the next round on, tasks get this from `context.received(name)`."""
        self._send(name, tensor)
