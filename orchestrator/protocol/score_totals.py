"""The sums that a worker reports of the rows that it has scored. Those of several workers add up."""

from typing import TypedDict


class ScoreTotals(TypedDict, total=False):
    """Each model has only the sums that suit it, and a worker that scored nothing may have none."""

    # Classes
    classified: int  # rows
    correct: int
    pairs: dict[str, int]  # rows, by "RIGHT GIVEN": the two class indexes
    ranked: int  # rows that had an output for each class
    in_top5: int

    # Next tokens
    tokens: int
    surprise: float  # cross-entropy

    # Anomaly detectors
    screened: int  # rows
    flagged: int
    anomalies: int  # rows that are labelled so
    detected: int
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
