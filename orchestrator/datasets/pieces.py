"""A dataset in the order that row ranges count, and the pieces of it that sources stream."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.order import Order, Rows
from orchestrator.domain.experiment import Data

_BLOCK_BYTES = 16 << 20


def class_indexes(dataset: Dataset) -> NDArray[np.int64]:
    """For each row, its place in `dataset.classes`."""
    _, targets = _mapped(dataset)
    return targets[:, 0].astype(np.int64)


def id_indexes(dataset: Dataset) -> NDArray[np.int64]:
    """For each row, its place in `dataset.ids`."""
    before = dataset.rows * (dataset.features + dataset.targets)
    return np.fromfile(dataset.matrix, "<f4", offset=4 * before).astype(np.int64)


def _mapped(dataset: Dataset) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The features and the targets."""
    whole = np.memmap(dataset.matrix, dtype="<f4", mode="r", shape=dataset.rows * (dataset.features + dataset.targets))
    features, targets = np.split(np.asarray(whole), [dataset.rows * dataset.features])
    return features.reshape(dataset.rows, -1), targets.reshape(dataset.rows, dataset.targets)


class PreparedData:
    """Its rows are features and then targets, with classes numbered as `data` has them."""

    def __init__(self, dataset: Dataset, data: Data, seed: int) -> None:
        self._dataset = dataset
        places = {name: index for index, name in enumerate(data.classes)}
        self._numbers = np.array([places[name] for name in dataset.classes], "<f4")
        keys = id_indexes if data.split and data.split.by else class_indexes
        self.order = Order(dataset.rows, data, seed, lambda: keys(dataset))

    def piece(
        self, start: int, stop: int, shuffled: bool, in_file_order: bool = False
    ) -> Iterator[NDArray[np.float32]]:
        return self._blocks(self.order.rows(start, stop, shuffled, in_file_order))

    def set_aside(self) -> Iterator[NDArray[np.float32]]:
        return self._blocks(self.order.validation)

    def mark(self, ranges: Iterable[tuple[int, int]]) -> NDArray[np.bool_]:
        """For each row of the file, whether any of the ranges holds it."""
        chosen = np.zeros(self._dataset.rows, dtype=bool)
        for start, stop in ranges:
            chosen[self.order.rows(start, stop)] = True
        return chosen

    def marked(self, chosen: NDArray[np.bool_]) -> Iterator[NDArray[np.float32]]:
        return self._blocks(np.flatnonzero(chosen))

    def _blocks(self, rows: Rows) -> Iterator[NDArray[np.float32]]:
        step = max(1, _BLOCK_BYTES // (4 * (self._dataset.features + self._dataset.targets)))
        for start in range(0, len(rows), step):
            # Mapped afresh for each block, or every page that was touched would count as this process's memory.
            features, targets = (part[rows[start : start + step]] for part in _mapped(self._dataset))
            if len(self._numbers):
                targets = self._numbers[targets.astype(np.int64)]
            yield np.hstack([features, targets])
