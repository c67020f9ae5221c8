"""All of a team's past that grows with the phase: its validations, and each member's loss in each epoch.

Checkpoints leave it out, or their total size would be quadratic. It is kept beside them in a file of JSON lines, each
with what is new since the line before, and a checkpoint says how many lines are its own. No I/O here.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field

from orchestrator.domain.codec import from_json, to_json
from orchestrator.protocol.record import Validation
from orchestrator.protocol.saved_state import LossSum

EpochLosses = dict[int, LossSum]


@dataclass
class Line:
    validations: list[Validation] = field(default_factory=list)
    losses: dict[str, EpochLosses] = field(default_factory=dict)  # by member
    draws: dict[int, list[int]] = field(default_factory=dict)  # the `participants` that trained in each round
    repeats_from: int | None = None  # The earlier losses of this epoch and later ones no longer count.
    follows: int | None = None  # Only so many of the earlier lines count, since a run resumed from that point.


class History:
    def __init__(self, lines: list[bytes], counted: int) -> None:
        """`lines` are those that the run's folder has, of which the first `counted` lead up to the checkpoint."""
        self._lines = lines
        self._unsent = len(lines)  # the first line that the run's folder lacks
        if counted < len(lines):
            self._new = Line(follows=counted)
            self.commit()
        self.rewind()
        # The time of a resumed phase goes on from that of its latest validation.
        self.earlier_seconds = max((each.seconds or 0 for each in self.validations), default=0)

    def rewind(self) -> None:
        """Forget what has come since the last `commit`."""
        self.validations: list[Validation] = []
        self.losses: dict[str, EpochLosses] = {}
        self.draws: dict[int, list[int]] = {}
        self._new = Line()
        newest_first, count = [], len(self._lines)
        while count:
            line = from_json(Line, json.loads(self._lines[count - 1]))
            newest_first.append(line)
            count = count - 1 if line.follows is None else min(line.follows, count - 1)
        for line in reversed(newest_first):
            self._fold(line)

    def add(self, line: Line) -> None:
        self._fold(line)
        if line.repeats_from is not None:
            self.commit()
            self._new.repeats_from = line.repeats_from
        self._new.validations += line.validations
        self._new.draws |= line.draws
        for member, losses in line.losses.items():
            _add_losses(self._new.losses.setdefault(member, {}), losses)

    def add_losses(self, member: str, losses: EpochLosses) -> None:
        if losses:
            self.add(Line(losses={member: losses}))

    def commit(self) -> int:
        """Returns the number of lines."""
        if self._new != Line():
            self._lines.append(json.dumps(to_json(self._new)).encode() + b"\n")
            self._new = Line()
        return len(self._lines)

    def take_unsent(self) -> bytes:
        unsent, self._unsent = self._lines[self._unsent :], len(self._lines)
        return b"".join(unsent)

    def _fold(self, line: Line) -> None:
        if line.repeats_from is not None:
            for member, losses in self.losses.items():
                self.losses[member] = {epoch: each for epoch, each in losses.items() if epoch < line.repeats_from}
        self.validations += line.validations
        self.draws |= line.draws
        for member, losses in line.losses.items():
            _add_losses(self.losses.setdefault(member, {}), losses)


def summed(parts: Iterable[EpochLosses]) -> EpochLosses:
    total: EpochLosses = {}
    for losses in parts:
        _add_losses(total, losses)
    return total


def _add_losses(total: EpochLosses, more: EpochLosses) -> None:
    for epoch, loss in more.items():
        total[epoch] = total[epoch].plus(loss) if epoch in total else loss
