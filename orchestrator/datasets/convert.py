"""Write a table's features, and then its labels as one class index or as values."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from orchestrator.datasets.cells import skip
from orchestrator.datasets.dataset import Dataset, matrix_path
from orchestrator.datasets.labels import LabelColumns, widened
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import RAW, Reading, find_columns
from orchestrator.datasets.records import convert_records
from orchestrator.datasets.tables.kinds import open_table
from orchestrator.datasets.tables.table import Matrix, Table

_PART_CELLS = 1 << 16


def convert(path: Path, reading: Reading, name: str) -> Dataset:
    matrix = matrix_path(name)
    matrix.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    if reading.meaning == RAW:
        return convert_records(path, name)
    table = open_table(path, reading)
    features, marks = _choose_columns(table, reading)
    shape = table.shape if table.shape and len(features) == np.prod(table.shape) else None
    if reading.channels_first and shape and len(shape) == 3:
        features, shape = np.reshape(features, shape).transpose(2, 0, 1).ravel().tolist(), (shape[2], *shape[:2])
    with tempfile.TemporaryDirectory(dir=matrix.parent) as scratch, Path(scratch, "matrix").open("wb") as file:
        labels, rows, span = LabelColumns(table, marks, reading.meaning, Path(scratch, "labels")), 0, None
        for block in table.blocks(_skipping(table, [*features, *marks]) | labels.converters):
            for part in _parts(block, features):
                file.write(part.data)
                rows, span = rows + len(part), widened(span, part)
            labels.add(block)
        if reading.labels_file:
            with _blaming(reading.labels_file):
                labels = _read_labels(Path(reading.labels_file), reading, rows, Path(scratch, "labels"))
                described = labels.append_to(file)
        else:
            described = labels.append_to(file)
        file.flush()
        Path(file.name).replace(matrix)
    assert span
    return Dataset(
        name, table.kind, rows, len(features), feature_span=span, shape=shape, notes=table.notes, **described
    )


def _choose_columns(table: Table, reading: Reading) -> tuple[list[int], list[int]]:
    def find(names: tuple[str, ...]) -> list[int]:
        return find_columns(names, table.header, table.columns, table.first_line)

    ignored = set(find(reading.ignore))
    kept = [column for column in range(table.columns) if column not in ignored]
    count = table.labels if table.labels is not None else reading.trailing
    if reading.labels_file and table.labels:
        raise DataError(1, "it has labels of its own", "remove `labels`")
    if reading.labels_file:
        marks = []
    elif reading.named and table.labels is None:
        marks = find(reading.named)
    elif count == 0 and reading.trailing != 0 and reading.features is None:
        raise DataError(1, f"its samples have the shape {table.shape}, and no labels", "name their file in `labels`")
    else:
        count = int(len(kept) != reading.features) if count is None else count
        marks = kept[max(0, len(kept) - count) :]
    features = find(reading.columns) or [column for column in kept if column not in {*marks}]
    if not features or len({*features, *marks}) < len(features) + len(marks):
        cause = "no column is left for the features" if not features else "a column is chosen twice"
        raise DataError(table.first_line, cause, "check the data's `label`, `label_columns`, `columns` and `ignore`")
    return features, marks


def _skipping(table: Table, used: list[int]) -> dict[int, Callable[[str], float]]:
    """Columns that nobody asked for may hold anything."""
    return dict.fromkeys(set(range(table.columns)) - set(used), skip)


def _parts(block: Matrix, columns: list[int]) -> Iterator[Matrix]:
    """Row by row, and small enough to stay in the processor's cache."""
    chosen = block[:, : len(columns)] if columns == list(range(len(columns))) else block[:, columns]
    step = max(1, _PART_CELLS // len(columns))
    return (np.ascontiguousarray(chosen[start : start + step]) for start in range(0, len(chosen), step))


def _read_labels(path: Path, reading: Reading, rows: int, scratch: Path) -> LabelColumns:
    table = open_table(path, Reading(), labels_for=rows)
    marks = find_columns(reading.named, table.header, table.columns, table.first_line) or list(range(table.columns))
    labels = LabelColumns(table, marks, reading.meaning, scratch)
    for block in table.blocks(_skipping(table, marks) | labels.converters):
        labels.add(block)
    if labels.rows != rows:
        raise DataError(1, f"it has {labels.rows} labels for {rows} rows of features", "give one for each, in order")
    return labels


@contextlib.contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        error.file = error.file or file
        raise
