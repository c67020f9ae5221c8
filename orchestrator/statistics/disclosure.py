"""Statistics of rows that must stay on their device, made coarse enough that they give no row away."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.statistics import MIN_ROWS
from orchestrator.statistics.moments import Moments, Vector

_DEVIATIONS = 3  # from the mean to the end of a range that is held back


def disclosed(exact: dict[str, Any], blocks: Iterable[NDArray[np.float32]]) -> dict[str, Any]:
    """`exact` is what `measure` gave for these blocks."""
    moments = Moments(*(np.array(exact[key]) for key in ("mean", "variance", "low", "high")))
    shared = _shared_moments(moments, blocks)
    if exact["counts"]:  # the moments of the class indexes would give the counts away
        for values in vars(shared).values():
            values[-1] = 0
    figures = {key: values.tolist() for key, values in vars(shared).items()}
    return {"rows": exact["rows"], "counts": _coarse_counts(np.array(exact["counts"])), **figures}


def _shared_moments(exact: Moments, blocks: Iterable[NDArray[np.float32]]) -> Moments:
    deviation = np.sqrt(exact.variance)
    unit = np.where(deviation > 0, deviation, 1)
    at_low, at_high, squares, fourths = np.zeros((4, len(unit)))
    for block in blocks:
        at_low += (block == exact.low).sum(axis=0)
        at_high += (block == exact.high).sum(axis=0)
        squared = np.square((block - exact.mean) / unit)
        squares += squared.sum(axis=0)
        fourths += np.einsum("ij,ij->j", squared, squared)
    # squares² / fourths is how many rows the variance rests on. With one outlier it is 1, and gives that cell away.
    is_telling = (deviation > 0) & (squares**2 < MIN_ROWS * fourths)
    rounded = np.exp2(np.round(np.log2(unit)))
    deviation = np.where(is_telling, rounded, deviation)
    mean = np.where(is_telling, np.round(2 * exact.mean / rounded) * rounded / 2, exact.mean)
    low = np.where(at_low >= MIN_ROWS, exact.low, mean - _DEVIATIONS * deviation)
    high = np.where(at_high >= MIN_ROWS, exact.high, mean + _DEVIATIONS * deviation)
    return Moments(mean, deviation**2, low, high)


def _coarse_counts(counts: Vector) -> list[float]:
    """Rounded down, with the rest shared evenly. None is 0, or a weighted loss would never learn that class."""
    rest = counts % MIN_ROWS
    return [max(1.0, float(count)) for count in counts - rest + rest.sum() / max(1, len(counts))]
