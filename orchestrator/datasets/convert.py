"""Write a table's matrix, with its labels as one class index or as values."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.dataset import Dataset, Span, matrix_path
from orchestrator.datasets.labels import CLASSES, EITHER, IGNORED, RAW, Labels
from orchestrator.datasets.layout import DataError, is_number
from orchestrator.datasets.records import convert_records
from orchestrator.datasets.text import BLOCK_CELLS, TextReader

Matrix = NDArray[np.float32]


def convert(path: Path, labels: Labels, name: str) -> Dataset:
    if labels.meaning == RAW:
        return convert_records(path, name)
    reader, matrix = TextReader(path, labels), matrix_path(name)
    features, targets = reader.features, 0 if labels.meaning == IGNORED else len(reader.label_names)
    matrix.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=matrix.parent) as scratch:
        draft, survey = Path(scratch, "matrix"), Survey(features)
        with draft.open("wb") as file:
            for lines, block in reader.blocks():
                survey.add(lines, block[:, : features + targets])
                block[:, : features + targets].tofile(file)
        classes: tuple[str, ...] = ()
        if reader.classes and targets:
            classes = tuple(sorted(reader.classes, key=lambda name: int(name) if is_number(name) else name))
            classes = labels.known if {*classes} <= {*labels.known} else classes
            places = {name: index for index, name in enumerate(classes)}
            ranks = np.array([places[name] for name in reader.classes])
            draft = _relabelled(draft, features, 1, lambda found: ranks[found[:, 0].astype(np.int64)])
        elif targets > 1 and (labels.meaning == CLASSES or (labels.meaning == EITHER and survey.is_mostly_one_hot)):
            survey.require_one_hot(targets)
            classes = tuple(name or str(index) for index, name in enumerate(reader.label_names))
            draft, targets = _relabelled(draft, features, targets, lambda found: found.argmax(axis=1)), 1
        elif labels.meaning == EITHER and targets == 1 and survey.targets == Span(0, 1, is_whole=True):
            classes = "0", "1"
        draft.replace(matrix)
    assert survey.features
    return Dataset(name, survey.rows, features, targets, classes, reader.label_names, survey.features, survey.targets)


class Survey:
    def __init__(self, features: int) -> None:
        self.rows = 0
        self.features: Span | None = None
        self.targets: Span | None = None
        self._split, self._one_hot, self._first_other = features, 0, 0

    @property
    def is_mostly_one_hot(self) -> bool:
        return 2 * self._one_hot > self.rows

    def add(self, lines: list[int], block: Matrix) -> None:
        features, targets = block[:, : self._split], block[:, self._split :]
        self.rows += len(block)
        self.features = _widened(self.features, features)
        if targets.size:
            self.targets = _widened(self.targets, targets)
            is_one_hot = ((targets == 1).sum(axis=1) == 1) & (np.count_nonzero(targets, axis=1) == 1)
            self._one_hot += int(is_one_hot.sum())
            if not self._first_other and not is_one_hot.all():
                self._first_other = lines[int(is_one_hot.argmin())]

    def require_one_hot(self, columns: int) -> None:
        if self._first_other:
            cause = f"the {columns} label columns are not one-hot here: one must be 1, and the others 0"
            raise DataError(
                self._first_other, cause, "correct the row; for real values, set experiment.type: regression"
            )


def _widened(span: Span | None, values: Matrix) -> Span:
    new = Span(float(values.min()), float(values.max()), (span is None or span.is_whole) and not (values % 1).any())
    return Span(min(span.low, new.low), max(span.high, new.high), new.is_whole) if span else new


def _relabelled(source: Path, features: int, targets: int, index_of: Callable[[Matrix], NDArray[np.int64]]) -> Path:
    width, result = features + targets, source.with_suffix(".indexed")
    with source.open("rb") as old, result.open("wb") as new:
        while len(block := np.fromfile(old, "<f4", max(1, BLOCK_CELLS // width) * width).reshape(-1, width)):
            block[:, features] = index_of(block[:, features:])
            block[:, : features + 1].tofile(new)
    return result
