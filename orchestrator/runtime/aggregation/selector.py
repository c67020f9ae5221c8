"""Who trains in a round."""

import random
from collections.abc import Sequence
from typing import Protocol


class Selector(Protocol):
    def select(self, finished_rounds: int, available: Sequence[int]) -> list[int]:
        """The numbers of the next round's participants, in rising order. A round may have none.

        `available` are those that have rows and can be run, in rising order. There may be very many.
        """


class SeededSelector:
    """Draws a fixed number, without replacement."""

    def __init__(self, seed: str, count: int) -> None:
        self._seed, self._count = seed, count

    def select(self, finished_rounds: int, available: Sequence[int]) -> list[int]:
        generator = random.Random(f"{self._seed}/{finished_rounds}")
        return sorted(generator.sample(available, min(len(available), self._count)))
