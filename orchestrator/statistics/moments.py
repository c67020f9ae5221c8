"""Measure the training rows, for the layers and losses that depend on them."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.domain import codes, tensor_names
from orchestrator.domain.model import Model
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.measurement import Measurement

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Moments:
    """Of each column."""

    mean: Vector
    variance: Vector
    low: Vector
    high: Vector

    @classmethod
    def of(cls, measured: Measurement) -> "Moments":
        mean, variance = np.array(measured["mean"]), np.array(measured["variance"])
        return cls(mean, variance, np.array(measured["low"]), np.array(measured["high"]))

    def as_measurement(self, rows: int, counts: list[float]) -> Measurement:
        return Measurement(
            rows=rows,
            counts=counts,
            mean=self.mean.tolist(),
            variance=self.variance.tolist(),
            low=self.low.tolist(),
            high=self.high.tolist(),
        )

    def columns(self, chosen: slice) -> "Moments":
        return Moments(self.mean[chosen], self.variance[chosen], self.low[chosen], self.high[chosen])

    def by_channel(self, channels: int) -> "Moments":
        """Pools all the pixels of each channel."""
        mean, variance, low, high = (each.reshape(-1, channels) for each in vars(self).values())
        return Moments(mean.mean(axis=0), variance.mean(axis=0) + mean.var(axis=0), low.min(axis=0), high.max(axis=0))

    def scaler(self, function: str) -> tuple[Vector, Vector]:
        """The offset and the spread. A constant column gets a spread of 1, so it is only moved."""
        if function == "min_max":
            offset, spread = self.low, self.high - self.low
        elif function == "mean_std":
            offset, spread = self.mean, np.sqrt(self.variance)
        else:
            offset, spread = np.zeros_like(self.mean), np.sqrt(self.variance)
        return offset, np.where(self.high > self.low, spread, 1)


def measure(blocks: Iterable[NDArray[np.float32]], width: int, classes: int) -> Measurement:
    """There must be at least one row. With `classes`, the last column holds their indexes."""
    rows = 0
    counts = np.zeros(classes)
    origin, total, squares = np.zeros((3, width))
    low, high = np.full(width, np.inf), np.full(width, -np.inf)
    for block in blocks:
        if not rows:
            origin = block[0].astype(np.float64)  # Measuring from the first row keeps the sums small.
        shifted = block - origin
        rows += len(block)
        total += shifted.sum(axis=0)
        squares += np.einsum("ij,ij->j", shifted, shifted)
        low = np.minimum(low, block.min(axis=0))
        high = np.maximum(high, block.max(axis=0))
        if classes:
            counts += np.bincount(block[:, -1].astype(np.int64), minlength=len(counts))
    variance = np.maximum(squares / rows - (total / rows) ** 2, 0)
    return Moments(origin + total / rows, variance, low, high).as_measurement(rows, counts.tolist())


def combine(parts: list[Measurement]) -> Measurement:
    """The statistics of all those rows together."""
    rows = [part["rows"] for part in parts]
    means = np.array([part["mean"] for part in parts])
    variances = np.array([part["variance"] for part in parts])
    mean = np.average(means, axis=0, weights=rows)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=rows)
    low = np.min([part["low"] for part in parts], axis=0)
    high = np.max([part["high"] for part in parts], axis=0)
    counts = [sum(each) for each in itertools.zip_longest(*(part["counts"] for part in parts), fillvalue=0)]
    return Moments(mean, variance, low, high).as_measurement(sum(rows), counts)


class Statistics:
    """Works out what each model needs to know of the measured rows."""

    def __init__(self, measured: Measurement, features: int) -> None:
        whole = Moments.of(measured)
        self._features = whole.columns(slice(features))
        self._targets = whole.columns(slice(features, None))
        self._class_shares = shares = np.array(measured["counts"]) / measured["rows"]
        if len(shares):  # The targets are then one-hot columns.
            self._targets = Moments(shares, shares * (1 - shares), np.zeros_like(shares), np.ones_like(shares))

    def fit(self, model: Model) -> Fit:
        targets = self._features if model.predicts == codes.INPUTS else self._targets
        if model.outputs:  # One output stands for the second of two classes.
            targets = targets.columns(slice(-model.outputs, None))
        variance = targets.variance
        buffers: dict[str, Vector] = {}
        # A task may reshape the rows. Then the file's columns say nothing about the model's inputs or outputs.
        if model.inputs == len(self._features.mean):
            buffers |= self._scaling_buffers(model)
        if model.outputs == len(variance):
            buffers |= _head_buffers(model, targets)
            variance = _scaled_variance(model, targets)
        return Fit(
            buffers={name: values.tolist() for name, values in buffers.items()},
            variance=float(variance.mean()) if variance.any() else 1.0,
            class_weights=self._class_weights(),
        )

    def _scaling_buffers(self, model: Model) -> dict[str, Vector]:
        layer = model.fitted_layer("scaling")
        if not layer:
            return {}
        offset, spread = self._features.by_channel(layer.input[-1]).scaler(layer.function)
        return {tensor_names.SCALE_OFFSET: offset, tensor_names.SCALE_SPREAD: spread}

    def _class_weights(self) -> list[float]:
        """With these, each class that has any rows weighs as much in all."""
        is_present = self._class_shares > 0
        weights: Vector = is_present / np.where(is_present, self._class_shares * is_present.sum(), 1)
        return [float(weight) for weight in weights]


def _head_buffers(model: Model, targets: Moments) -> dict[str, Vector]:
    buffers: dict[str, Vector] = {}
    if unscaling := model.fitted_layer("unscaling"):
        offset, spread = targets.scaler(unscaling.function)
        buffers |= {tensor_names.UNSCALE_OFFSET: offset, tensor_names.UNSCALE_SPREAD: spread}
    if model.fitted_layer("bounding"):
        buffers |= {tensor_names.BOUND_LOW: targets.low, tensor_names.BOUND_HIGH: targets.high}
    return buffers


def _scaled_variance(model: Model, targets: Moments) -> Vector:
    """The targets' variance as the loss sees them, which is before the unscaling layer."""
    layer = model.layer("unscaling")
    if not layer:
        return targets.variance
    if layer.function == "log":
        return np.log1p(targets.variance / targets.mean**2)  # This is exact if the logarithms are normal.
    if layer.bounds:
        low, high = layer.bounds
        return targets.variance / (high - low) ** 2
    _, spread = targets.scaler(layer.function)
    return targets.variance / spread**2
