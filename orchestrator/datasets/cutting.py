"""All that a run needs of one data file, whether the file is on the operator's machine or on a source's device."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.order import Rows
from orchestrator.datasets.pieces import PreparedData
from orchestrator.domain.experiment import Data
from orchestrator.protocol.measurement import Measurement
from orchestrator.statistics.moments import measure


@dataclass(frozen=True)
class Cut:
    """A range of rows, as a stream counts them."""

    data: Data
    start: int
    stop: int
    is_shuffled: bool
    is_in_file_order: bool = False
    is_set_aside: bool = False  # If so, it is all the rows that are set aside for validation, and not the range.


class Cutter:
    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._prepared = functools.cache(lambda data: PreparedData(dataset, data, seed))

    def content(self, cut: Cut) -> Iterator[bytes]:
        prepared = self._prepared(cut.data)
        if cut.is_set_aside:
            blocks = prepared.set_aside()
        else:
            blocks = prepared.piece(cut.start, cut.stop, cut.is_shuffled, cut.is_in_file_order)
        for block in blocks:
            if cut.data.is_raw:  # Another file of the phase may have longer lines.
                block = np.pad(block, ((0, 0), (0, cut.data.width - block.shape[1])))
            yield block.tobytes()

    def numbers(self, cut: Cut) -> Rows:
        """Those that the rows of a range have in the file."""
        return self._prepared(cut.data).order.rows(cut.start, cut.stop, cut.is_shuffled, cut.is_in_file_order)

    def measure(self, trained: list[Cut]) -> Measurement:
        data = trained[0].data
        return measure(self.rows(trained), data.width, len(data.classes))

    def rows(self, cuts: list[Cut]) -> Iterator[NDArray[np.float32]]:
        """Each row comes once, however many streams have it."""
        ranges: dict[Data, list[tuple[int, int]]] = {}
        for cut in cuts:
            ranges.setdefault(cut.data, []).append((cut.start, cut.stop))
        chosen = functools.reduce(np.logical_or, (self._prepared(data).mark(each) for data, each in ranges.items()))
        return self._prepared(cuts[0].data).marked(chosen)
