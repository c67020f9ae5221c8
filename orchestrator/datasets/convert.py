"""Write a table's features, and then its labels as one class index or as values."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from orchestrator.datasets.cells import skip
from orchestrator.datasets.columns import choose_columns, find_columns
from orchestrator.datasets.dataset import Dataset, matrix_path
from orchestrator.datasets.headers import header_of, headers_of
from orchestrator.datasets.labels import LabelColumns, widened
from orchestrator.datasets.problem import DataError, Kind, blaming
from orchestrator.datasets.reading import RAW, Reading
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
    choice = reading.choice or choose_columns(headers_of(table, reading), reading)
    features, marks = list(choice.features), [] if reading.labels_file else list(choice.labels)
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
            with blaming(reading.labels_file):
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
    chosen = reading.choice.labels if reading.choice else find_columns(reading.named, header_of(table))
    marks = list(chosen or range(table.columns))
    labels = LabelColumns(table, marks, reading.meaning, scratch)
    for block in table.blocks(_skipping(table, marks) | labels.converters):
        labels.add(block)
    if labels.rows != rows:
        raise DataError(
            1,
            f"it has {labels.rows} labels for {rows} rows of features",
            "give one for each, in order",
            kind=Kind.LABEL_COUNT,
        )
    return labels
