"""The sums that a worker reports of the rows that it has scored. Those of several workers add up."""

from collections import Counter
from typing import Literal, TypedDict

CountName = Literal[
    "classified", "correct", "ranked", "in_top5", "tokens", "screened", "normals", "alarms", "values", "unestimated"
]
SumName = Literal["surprise", "flagged", "anomalies", "detected", "absolute", "squared"]


class ScoreTotals(TypedDict, total=False):
    """Each model has only the sums that suit it, and a worker that scored nothing may have none."""

    # Classes
    classified: int  # rows
    correct: int
    pairs: dict[str, int]  # rows, by `pair_key`
    ranked: int  # rows that had an output for each class
    in_top5: int

    # Next tokens
    tokens: int
    surprise: float  # cross-entropy

    # Anomaly detectors
    screened: int  # rows
    flagged: float
    anomalies: float  # rows that are labelled so
    detected: float
    normals: int
    alarms: int  # normal rows that were flagged

    # Values
    values: int  # cells
    absolute: float  # errors
    squared: float

    # R2. Each list has an entry for each target.
    estimated: int  # rows
    target_means: list[float]
    target_spreads: list[float]  # squared distances from the mean
    target_misses: list[float]  # squared errors
    unestimated: int  # rows of an old checkpoint that did not keep enough for R2

    # Only checkpoints of format 1 have these, in place of the three lists.
    missed: float
    target_sums: list[float]
    target_squares: float


def pair_key(right: int, given: int) -> str:
    """JSON has only text for keys."""
    return f"{right} {given}"


def class_pairs(totals: ScoreTotals) -> Counter[tuple[int, int]]:
    """The rows, by their right class and the class that they were given."""
    pairs: Counter[tuple[int, int]] = Counter()
    for key, rows in totals.get("pairs", {}).items():
        right, given = key.split()
        pairs[int(right), int(given)] = rows
    return pairs
