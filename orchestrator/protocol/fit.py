"""What a model is told of the training rows."""

from typing import TypedDict


class Fit(TypedDict, total=False):
    """It is empty if no rows were measured."""

    buffers: dict[str, list[float]]  # of the scaling, unscaling and bounding layers, by tensor name
    variance: float  # of the targets, by which `normalized_se` divides
    class_weights: list[float]  # for `weighted_se`
