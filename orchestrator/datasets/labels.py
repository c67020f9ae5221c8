"""A table's label columns, which turn out to be classes or values once all their rows are seen."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.cells import MAX_CLASSES, Classes, in_class_order, skip
from orchestrator.datasets.dataset import Span
from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.reading import CLASSES, EITHER, IGNORED, WHOLE
from orchestrator.datasets.tables.table import BLOCK_CELLS, Matrix, Table


@dataclass(frozen=True)
class WrittenLabels:
    targets: int  # columns in the matrix
    span: Span | None
    classes: tuple[str, ...]
    counts: tuple[int, ...]  # of each class's rows
    column_names: tuple[str, ...]


class _ClassCoding(NamedTuple):
    names: tuple[str, ...]
    indexes: Callable[[Matrix], NDArray[np.intp]]  # from rows of labels to their classes


def widened(span: Span | None, values: Matrix) -> Span:
    """A span that also covers `values`."""
    is_whole = (span is None or span.is_whole) and bool((values == np.floor(values)).all())
    low, high = float(values.min()), float(values.max())
    if span is None:
        return Span(low, high, is_whole)
    return Span(min(span.low, low), max(span.high, high), is_whole)


class LabelColumns:
    """They wait in the file `scratch` until all the features are written."""

    def __init__(self, table: Table, columns: list[int], meaning: str, scratch: Path) -> None:
        self._table = table
        self._meaning = meaning
        self._may_be_classes = meaning in (EITHER, WHOLE)  # The rows decide.
        self._scratch = scratch
        self._names = tuple(table.header[column] if table.header else "" for column in columns)
        self._columns = [] if meaning == IGNORED else columns
        self._classes = Classes()
        self._span: Span | None = None
        self._one_hot_rows = 0
        self._first_not_one_hot: int | None = None
        self.rows = 0
        self.converters: dict[int, Callable[[str], float]] = {}
        if meaning == IGNORED:
            self.converters = dict.fromkeys(columns, skip)
        elif len(columns) == 1 and (meaning == CLASSES or (self._may_be_classes and table.holds_words(columns[0]))):
            self.converters = {columns[0]: self._classes}
        scratch.write_bytes(b"")

    def add(self, block: Matrix) -> None:
        if self._columns:
            labels = np.ascontiguousarray(block[:, self._columns])
            self._span = widened(self._span, labels)
            with self._scratch.open("ab") as file:
                file.write(labels.data)
            if len(self._columns) > 1:
                self._count_one_hot(labels)
        self.rows += len(block)

    def append_to(self, file: IO[bytes]) -> WrittenLabels:
        width = len(self._columns)
        coding = self._class_coding()
        classes = coding.names if coding else ()
        counts = np.zeros(len(classes), np.int64)
        with self._scratch.open("rb") as kept:
            while width and len(block := np.fromfile(kept, "<f4", max(1, BLOCK_CELLS // width) * width)):
                if coding:
                    indexes = coding.indexes(block.reshape(-1, width))
                    counts += np.bincount(indexes, minlength=len(classes))
                    block = indexes.astype("<f4")
                file.write(block.data)
        return WrittenLabels(1 if classes else width, self._span, classes, tuple(counts.tolist()), self._names)

    def _count_one_hot(self, labels: Matrix) -> None:
        is_one_hot = ((labels == 1).sum(axis=1) == 1) & (np.count_nonzero(labels, axis=1) == 1)
        self._one_hot_rows += int(is_one_hot.sum())
        if self._first_not_one_hot is None and not is_one_hot.all():
            self._first_not_one_hot = self.rows + int(is_one_hot.argmin())

    def _class_coding(self) -> _ClassCoding | None:
        """None if the labels are values."""
        width = len(self._columns)
        if numbers := self._classes.numbers:
            classes = in_class_order(set(numbers))
            ranks = np.argsort([numbers[name] for name in classes])
            return _ClassCoding(classes, lambda labels: ranks[labels[:, 0].astype(np.int64)])
        is_mostly_one_hot = 2 * self._one_hot_rows > self.rows
        if width > 1 and (self._meaning == CLASSES or (self._may_be_classes and is_mostly_one_hot)):
            return self._one_hot_coding()
        if width == 1 and self._may_be_classes and self._span and self._span.is_whole:
            return self._whole_number_coding(self._span)
        return None

    def _one_hot_coding(self) -> _ClassCoding:
        if self._first_not_one_hot is not None:
            cause = f"the {len(self._columns)} label columns are not one-hot here: one must be 1, and the others 0"
            fix = "correct the row; for real values, set experiment.type: regression"
            raise DataError(self._table.line_of(self._first_not_one_hot), cause, fix, kind=Kind.ONE_HOT)
        classes = tuple(name or str(index) for index, name in enumerate(self._names))
        if len(set(classes)) < len(classes):
            cause = "several one-hot columns have one name, so their classes would be taken for one"
            raise DataError(self._table.header_line, cause, "give each column a name of its own")
        return _ClassCoding(classes, lambda labels: labels.argmax(axis=1))

    def _whole_number_coding(self, span: Span) -> _ClassCoding | None:
        """Under EITHER, only 0 and 1 are taken for classes."""
        if self._meaning == WHOLE:
            values = np.unique(np.memmap(self._scratch, "<f4", mode="r"))
        elif (span.low, span.high) == (0, 1):
            values = np.array([0, 1], "<f4")
        else:
            return None
        if len(values) > MAX_CLASSES:
            return None
        classes = tuple(str(int(value)) for value in values)
        return _ClassCoding(classes, lambda labels: np.searchsorted(values, labels[:, 0]))
