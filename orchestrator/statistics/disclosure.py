"""Statistics of rows that must stay on their device, made coarse enough that they give no row away."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from orchestrator.protocol.measurement import Measurement
from orchestrator.statistics import MIN_ROWS
from orchestrator.statistics.moments import Moments, Vector

_DEVIATIONS = 3  # from the mean to the end of a range that is held back


def disclosed(exact: Measurement, blocks: Iterable[NDArray[np.float32]]) -> Measurement:
    """`exact` is what `measure` gave for these blocks."""
    shared = _shared_moments(Moments.of(exact), blocks)
    if exact["counts"]:  # The moments of the class indexes would give the counts away.
        for values in (shared.mean, shared.variance, shared.low, shared.high):
            values[-1] = 0
    return shared.as_measurement(exact["rows"], _coarse_counts(np.array(exact["counts"])))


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
    """Rounded down, with the rest shared evenly. Each is at least 1, or a weighted loss would skip its class."""
    rest = counts % MIN_ROWS
    return [max(1.0, float(count)) for count in counts - rest + rest.sum() / max(1, len(counts))]
