"""Cut a dataset into the pieces that sources stream, and measure the training rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.dataset import Dataset
from orchestrator.formats.flow import Experiment

_BLOCK_BYTES = 16 << 20


class PreparedData:
    """The dataset in the order that row ranges count: shuffled by the seed when there is a holdout."""

    def __init__(self, dataset: Dataset, experiment: Experiment) -> None:
        self._experiment = experiment
        self._matrix = np.memmap(dataset.matrix, dtype="<f4", mode="r").reshape(dataset.rows, -1)
        self._order = self._shuffled(dataset.rows) if experiment.holdout else np.arange(dataset.rows)

    def write_piece(self, start: int, stop: int, path: Path) -> None:
        rows = self._order[start:stop]
        if self._experiment.shuffle:
            rows = rows[self._shuffled(len(rows), start + 1)]
        with path.open("wb") as file:
            for block in self._blocks(rows):
                block.tofile(file)

    def scaling(self) -> dict[str, list[float]] | None:
        """The mean and deviation of each feature, over the rows that training streams."""
        trained = np.zeros(len(self._order), dtype=bool)
        for phase in self._experiment.phases:
            for stream in phase.streams if phase.trains else ():
                trained[self._order[stream.start : stream.stop]] = True
        rows = np.flatnonzero(trained)
        if not len(rows):
            return None
        total, squares = np.zeros((2, self._experiment.features))
        origin = self._matrix[rows[0], :-1].astype(np.float64)  # keeps the sums small, and a constant's exactly zero
        for block in self._blocks(rows):
            shifted = block[:, :-1] - origin
            total += shifted.sum(axis=0)
            squares += np.einsum("ij,ij->j", shifted, shifted)
        mean = total / len(rows)
        deviation = np.sqrt(np.maximum(squares / len(rows) - mean**2, 0))
        return {"mean": (origin + mean).tolist(), "std": np.where(deviation > 0, deviation, 1).tolist()}

    def _shuffled(self, count: int, salt: int = 0) -> NDArray[np.int64]:
        # NumPy promises that RandomState, unlike Generator, gives the same order in every release.
        return np.random.RandomState([*divmod(self._experiment.seed, 2**32), salt % 2**32]).permutation(count)

    def _blocks(self, rows: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
        step = max(1, _BLOCK_BYTES // self._matrix[0].nbytes)
        for start in range(0, len(rows), step):
            yield self._matrix[rows[start : start + step]]
