"""The participants of a group that has more of them than members. A participant is the number of its share."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.domain.arithmetic import divide_up

# A checkpoint stacks the participants' tensors of one name, beside their numbers. The first number precedes the name.
STACK_VALUES, STACK_NUMBERS = "values/", "numbers/"


class Drawn(NamedTuple):
    """A participant that a member is to run."""

    number: int
    rounds: int  # that it has trained before, which says where it stands in its rows


@dataclass(frozen=True)
class Population:
    source: str
    shares: tuple[int, ...]  # the rows of each participant. They follow each other in the source's piece.
    batch_size: int
    local_epochs: int | None
    every: int  # the batches in a round, unless it has `local_epochs`
    has_homes: bool  # whether each participant is always run by `home_of`, even before it has state of its own

    @property
    def count(self) -> int:
        return len(self.shares)

    def rows(self, number: int) -> range:
        """In the source's piece."""
        return range(self._starts[number], self._starts[number + 1])

    def batches_in_pass(self, number: int) -> int:
        return divide_up(self.shares[number], self.batch_size)

    def batches_in_round(self, number: int) -> int:
        return self.batches_in_pass(number) * self.local_epochs if self.local_epochs else self.every

    @functools.cached_property
    def batches_of_all(self) -> int:
        """In a round that draws everyone."""
        return sum(map(self.batches_in_round, range(self.count)))

    @functools.cached_property
    def _starts(self) -> list[int]:
        return [0, *itertools.accumulate(self.shares)]


def home_of(number: int, members: Sequence[str]) -> str:
    return members[number % len(members)]
