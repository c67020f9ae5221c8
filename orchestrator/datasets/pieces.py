"""A dataset in the order that row ranges count, and the pieces of it that sources stream."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.dataset import Dataset
from orchestrator.formats.flow import Data

_BLOCK_BYTES = 16 << 20


class PreparedData:
    """With a holdout, the rows are shuffled by the seed."""

    def __init__(self, dataset: Dataset, data: Data, seed: int) -> None:
        self._seed = seed
        self._matrix = np.memmap(dataset.matrix, dtype="<f4", mode="r").reshape(dataset.rows, -1)
        self._order = self._shuffled(dataset.rows) if data.holdout else np.arange(dataset.rows)

    def write_piece(self, start: int, stop: int, shuffle: bool, path: Path) -> None:
        with path.open("wb") as file:
            for block in self.piece(start, stop, shuffle):
                block.tofile(file)

    def piece(self, start: int, stop: int, shuffle: bool) -> Iterator[NDArray[np.float32]]:
        rows = self._order[start:stop]
        return self._blocks(rows[self._shuffled(len(rows), start + 1)] if shuffle else rows)

    def union(self, ranges: Iterable[tuple[int, int]]) -> Iterator[NDArray[np.float32]]:
        """Each row that any of the ranges holds, once."""
        chosen = np.zeros(len(self._order), dtype=bool)
        for start, stop in ranges:
            chosen[self._order[start:stop]] = True
        return self._blocks(np.flatnonzero(chosen))

    def _shuffled(self, count: int, salt: int = 0) -> NDArray[np.int64]:
        # NumPy promises that RandomState, unlike Generator, gives the same order in every release.
        return np.random.RandomState([*divmod(self._seed, 2**32), salt % 2**32]).permutation(count)

    def _blocks(self, rows: NDArray[np.int64]) -> Iterator[NDArray[np.float32]]:
        step = max(1, _BLOCK_BYTES // self._matrix[0].nbytes)
        for start in range(0, len(rows), step):
            yield self._matrix[rows[start : start + step]]
