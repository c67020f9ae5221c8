"""A table's label columns, which turn out to be classes or values once all their rows are seen."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np

from orchestrator.datasets.cells import MAX_CLASSES, Classes, in_class_order, skip
from orchestrator.datasets.dataset import Span
from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.reading import CLASSES, EITHER, IGNORED, WHOLE
from orchestrator.datasets.tables.table import BLOCK_CELLS, Matrix, Table


def widened(span: Span | None, values: Matrix) -> Span:
    is_whole = (span is None or span.is_whole) and bool((values == np.floor(values)).all())
    low, high = float(values.min()), float(values.max())
    return Span(min(span.low, low), max(span.high, high), is_whole) if span else Span(low, high, is_whole)


class LabelColumns:
    def __init__(self, table: Table, columns: list[int], meaning: str, scratch: Path) -> None:
        self._table, self._meaning, self._scratch = table, meaning, scratch
        self._names = tuple(table.header[column] if table.header else "" for column in columns)
        self._columns = [] if meaning == IGNORED else columns
        self._classes = Classes()
        self._span: Span | None = None
        self.rows = self._one_hot = 0
        self._first_other: int | None = None
        self.converters: dict[int, Callable[[str], float]] = dict.fromkeys(columns, skip) if meaning == IGNORED else {}
        if len(self._columns) == 1 and (
            meaning == CLASSES or (meaning in (EITHER, WHOLE) and table.holds_words(*columns))
        ):
            self.converters = {columns[0]: self._classes}
        scratch.write_bytes(b"")

    def add(self, block: Matrix) -> None:
        if self._columns:
            labels = np.ascontiguousarray(block[:, self._columns])
            self._span = widened(self._span, labels)
            with self._scratch.open("ab") as file:
                file.write(labels.data)
        if len(self._columns) > 1:
            is_one_hot = ((labels == 1).sum(axis=1) == 1) & (np.count_nonzero(labels, axis=1) == 1)
            self._one_hot += int(is_one_hot.sum())
            if self._first_other is None and not is_one_hot.all():
                self._first_other = self.rows + int(is_one_hot.argmin())
        self.rows += len(block)

    def append_to(self, file: IO[bytes]) -> dict[str, Any]:
        """Returns what a Dataset says of its labels."""
        width, (classes, index_of) = len(self._columns), self._as_classes()
        counts = np.zeros(len(classes), np.int64)
        with self._scratch.open("rb") as kept:
            while width and len(block := np.fromfile(kept, "<f4", max(1, BLOCK_CELLS // width) * width)):
                if classes:
                    indexes = index_of(block.reshape(-1, width)).astype(np.int64)
                    block, counts = indexes.astype("<f4"), counts + np.bincount(indexes, minlength=len(classes))
                file.write(block.data)
        found = {"classes": classes, "counts": tuple(counts.tolist()), "label_names": self._names}
        return found | {"targets": 1 if classes else width, "target_span": self._span}

    def _as_classes(self) -> tuple[tuple[str, ...], Callable[[Matrix], Any]]:
        """Their names, or none if the labels are values; and the way from rows of labels to class indexes."""
        width, span, may_be = len(self._columns), self._span, self._meaning in (EITHER, WHOLE)
        if numbers := self._classes.numbers:
            classes = in_class_order(set(numbers))
            ranks = np.argsort([numbers[name] for name in classes])
            return classes, lambda labels: ranks[labels[:, 0].astype(np.int64)]
        if width > 1 and (self._meaning == CLASSES or (may_be and 2 * self._one_hot > self.rows)):
            if self._first_other is not None:
                cause = f"the {width} label columns are not one-hot here: one must be 1, and the others 0"
                fix = "correct the row; for real values, set experiment.type: regression"
                raise DataError(self._table.line_of(self._first_other), cause, fix, kind=Kind.ONE_HOT)
            classes = tuple(name or str(index) for index, name in enumerate(self._names))
            if len(set(classes)) < width:
                cause = "several one-hot columns have one name, so their classes would be taken for one"
                raise DataError(self._table.header_line, cause, "give each column a name of its own")
            return classes, lambda x: x.argmax(axis=1)
        if width == 1 and may_be and span and span.is_whole:
            values = np.unique(np.memmap(self._scratch, "<f4", mode="r")) if self._meaning == WHOLE else np.arange(2)
            if len(values) <= MAX_CLASSES if self._meaning == WHOLE else (span.low, span.high) == (0, 1):
                return tuple(str(int(value)) for value in values), lambda x: np.searchsorted(values, x[:, 0])
        return (), np.asarray
