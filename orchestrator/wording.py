"""Numbers and lists as messages show them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Extent:
    """Of a count that each participant has."""

    min: int
    median: float
    max: int

    @classmethod
    def of(cls, counts: Iterable[int]) -> "Extent":
        ordered = sorted(counts)
        return cls(ordered[0], (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2, ordered[-1])

    def __str__(self) -> str:
        if self.min == self.max:
            return f"{self.min:,} each"
        return f"{self.min:,} to {self.max:,}, median {self.median:,.10g}"


def count(number: int, noun: str, plural: str = "") -> str:
    if number != 1:
        noun = plural or f"{noun}s"
    return f"{number:,} {noun}"


def figure(number: float) -> str:
    if isinstance(number, int):
        return f"{number:,}"
    if number == 0 or 1e-3 <= abs(number) < 1e6:
        return f"{number:.4f}"
    return f"{number:.2e}"


def epsilon_text(epsilon: float) -> str:
    """It is rounded up, so that it never promises more than holds."""
    places = 2 if epsilon >= 1 else 4
    return f"{math.ceil(epsilon * 10**places) / 10**places:,.{places}f}"


def privacy_text(epsilon: float, delta: float, rounds: int, earlier_rounds: int = 0) -> str:
    earlier = f", {earlier_rounds:,} of them from earlier runs" if earlier_rounds else ""
    return f"epsilon {epsilon_text(epsilon)} at delta {delta:g}, for {count(rounds, 'round')}{earlier}"


def size(number: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if number >= scale:
            return f"{number / scale:.1f} {unit}"
    return f"{number:.0f} B"


def some(names: Iterable[str], shown: int = 5) -> str:
    names = list(names)
    text = ", ".join(names[:shown])
    if len(names) > shown:
        text += f" and {len(names) - shown:,} more"
    return text
