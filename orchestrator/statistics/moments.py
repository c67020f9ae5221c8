"""Measure the training rows, for the layers and losses that depend on them."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.domain import codes
from orchestrator.domain.model import Model

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Moments:
    """Of each column."""

    mean: Vector
    variance: Vector
    low: Vector
    high: Vector

    def columns(self, chosen: slice) -> "Moments":
        return Moments(self.mean[chosen], self.variance[chosen], self.low[chosen], self.high[chosen])

    def by_channel(self, channels: int) -> "Moments":
        mean, variance, low, high = (each.reshape(-1, channels) for each in vars(self).values())
        return Moments(mean.mean(axis=0), variance.mean(axis=0) + mean.var(axis=0), low.min(axis=0), high.max(axis=0))

    def scaler(self, function: str) -> tuple[Vector, Vector]:
        """The offset and spread. A constant is only moved."""
        spread = self.high - self.low if function == "min_max" else np.sqrt(self.variance)
        offset = {"min_max": self.low, "mean_std": self.mean}.get(function, np.zeros_like(spread))
        return offset, np.where(self.high > self.low, spread, 1)


def measure(blocks: Iterable[NDArray[np.float32]], width: int, classes: int) -> dict[str, Any]:
    """Figures that can be sent as JSON, and combined with those of other files. There must be at least one row."""
    rows, origin, counts = 0, np.zeros(width), np.zeros(classes)
    total, squares = np.zeros((2, width))
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for block in blocks:
        origin = block[0].astype(np.float64) if not rows else origin  # keeps the sums small
        shifted = block - origin
        rows += len(block)
        total += shifted.sum(axis=0)
        squares += np.einsum("ij,ij->j", shifted, shifted)
        low, high = np.minimum(low, block.min(axis=0)), np.maximum(high, block.max(axis=0))
        if classes:
            counts += np.bincount(block[:, -1].astype(np.int64), minlength=len(counts))
    moments = Moments(origin + total / rows, np.maximum(squares / rows - (total / rows) ** 2, 0), low, high)
    return {"rows": rows, "counts": counts.tolist(), **{key: each.tolist() for key, each in vars(moments).items()}}


def combine(measured: list[dict[str, Any]]) -> dict[str, Any]:
    """The figures of all those rows together."""
    means, variances, lows, highs, sizes = (
        np.array([part[key] for part in measured]) for key in ("mean", "variance", "low", "high", "rows")
    )
    mean = np.average(means, axis=0, weights=sizes)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=sizes)
    moments = Moments(mean, variance, lows.min(axis=0), highs.max(axis=0))
    counts = [sum(each) for each in itertools.zip_longest(*(part["counts"] for part in measured), fillvalue=0)]
    return {"rows": int(sizes.sum()), "counts": counts, **{key: each.tolist() for key, each in vars(moments).items()}}


class Statistics:
    def __init__(self, measured: dict[str, Any], features: int) -> None:
        whole = Moments(*(np.array(measured[key]) for key in ("mean", "variance", "low", "high")))
        self._features, self._targets = whole.columns(slice(features)), whole.columns(slice(features, None))
        self._shares = shares = np.array(measured["counts"]) / measured["rows"]
        if len(shares):  # as one-hot columns
            self._targets = Moments(shares, shares * (1 - shares), np.zeros_like(shares), np.ones_like(shares))

    def fit(self, model: Model) -> dict[str, Any]:
        """The values of the module's buffers, by name, and what its loss needs to know."""
        targets = self._features if model.predicts == codes.INPUTS else self._targets
        targets = targets.columns(slice(-(model.outputs or 0), None))  # one output stands for the second of two classes
        buffers, variance = {}, targets.variance
        fits = model.inputs == len(self._features.mean)  # a task may reshape the rows
        if (layer := model.layer("scaling")) and layer.function != "log" and fits:
            scaler = self._features.by_channel(layer.input[-1]).scaler(layer.function)
            buffers["body.scale.offset"], buffers["body.scale.spread"] = scaler
        if model.outputs != len(variance):
            pass
        elif (layer := model.layer("unscaling")) and layer.function != "log":
            buffers["head.unscale.offset"], buffers["head.unscale.spread"] = targets.scaler(layer.function)
            variance = variance / buffers["head.unscale.spread"] ** 2
        elif layer:
            variance = np.log1p(variance / targets.mean**2)  # of the logarithms, if those are normal
        if (layer := model.layer("bounding")) and not layer.bounds and model.outputs == len(variance):
            buffers["head.bound.low"], buffers["head.bound.high"] = targets.low, targets.high
        present = self._shares > 0
        return {
            "buffers": {name: values.tolist() for name, values in buffers.items()},
            "variance": float(variance.mean()) if len(variance) and variance.any() else 1.0,
            "class_weights": (present / np.where(present, self._shares * present.sum(), 1)).tolist(),
        }
