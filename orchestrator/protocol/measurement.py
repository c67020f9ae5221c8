"""The statistics of some training rows, as devices and workers send them."""

from typing import TypedDict


class Measurement(TypedDict):
    """The last four lists have an entry for each column: the features, and then the labels."""

    rows: int
    counts: list[float]  # the rows of each class; empty without classes
    mean: list[float]
    variance: list[float]
    low: list[float]
    high: list[float]
