"""Write a table's features, and then its labels as one class index or as values."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from orchestrator.datasets.cells import skip
from orchestrator.datasets.columns import choose_columns, find_columns
from orchestrator.datasets.dataset import Dataset, matrix_path
from orchestrator.datasets.headers import header_of, headers_of
from orchestrator.datasets.ids import Ids
from orchestrator.datasets.labels import LabelColumns, widened
from orchestrator.datasets.problem import DataError, Kind, errors_in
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
    features, shape = _features_and_shape(table, list(choice.features), reading.channels_first)
    label_columns = [] if reading.labels_file else list(choice.labels)
    rows = 0
    span = None
    ids = Ids(reading.ids)
    with tempfile.TemporaryDirectory(dir=matrix.parent) as scratch:
        draft, labels_draft = Path(scratch, "matrix"), Path(scratch, "labels")
        labels = LabelColumns(table, label_columns, reading.meaning, labels_draft)
        with draft.open("wb") as file:
            converters = _skipping(table, [*features, *label_columns]) | labels.converters
            for block in table.blocks(converters | ids.converters(of_labels_file=False)):
                for part in _parts(block, features):
                    file.write(part.data)
                    rows += len(part)
                    span = widened(span, part)
                labels.add(block)
                ids.add(block, of_labels_file=False)
            if reading.labels_file:
                with errors_in(reading.labels_file):
                    labels = _read_labels(Path(reading.labels_file), reading, rows, labels_draft, ids)
                    written = labels.append_to(file)
            else:
                written = labels.append_to(file)
            id_values = ids.append_to(file)
        draft.replace(matrix)
    assert span
    return Dataset(
        name=name,
        kind=table.kind,
        rows=rows,
        features=len(features),
        targets=written.targets,
        feature_span=span,
        target_span=written.span,
        classes=written.classes,
        counts=written.counts,
        label_names=written.column_names,
        shape=shape,
        notes=table.notes + ids.notes(),
        ids=id_values,
    )


def _features_and_shape(
    table: Table, features: list[int], channels_first: bool
) -> tuple[list[int], tuple[int, ...] | None]:
    """The feature columns in the order in which they are written, and a sample's shape if they are all of it."""
    if not table.shape or len(features) != np.prod(table.shape):
        return features, None
    if not channels_first or len(table.shape) != 3:
        return features, table.shape
    height, width, channels = table.shape
    by_channel = np.reshape(features, table.shape).transpose(2, 0, 1)
    return by_channel.ravel().tolist(), (channels, height, width)


def _skipping(table: Table, used: list[int]) -> dict[int, Callable[[str], float]]:
    """Columns that nobody asked for may hold anything."""
    return dict.fromkeys(set(range(table.columns)) - set(used), skip)


def _parts(block: Matrix, columns: list[int]) -> Iterator[Matrix]:
    """The columns in row-major order, in parts that are small enough to stay in the processor's cache."""
    chosen = block[:, : len(columns)] if columns == list(range(len(columns))) else block[:, columns]
    step = max(1, _PART_CELLS // len(columns))
    return (np.ascontiguousarray(chosen[start : start + step]) for start in range(0, len(chosen), step))


def _read_labels(path: Path, reading: Reading, rows: int, scratch: Path, ids: Ids) -> LabelColumns:
    table = open_table(path, Reading(), labels_for=rows)
    chosen = reading.choice.labels if reading.choice else find_columns(reading.named, header_of(table))
    columns = list(chosen or range(table.columns))
    labels = LabelColumns(table, columns, reading.meaning, scratch)
    for block in table.blocks(_skipping(table, columns) | labels.converters | ids.converters(of_labels_file=True)):
        labels.add(block)
        ids.add(block, of_labels_file=True)
    if labels.rows != rows:
        cause = f"it has {labels.rows} labels for {rows} rows of features"
        raise DataError(1, cause, "give one for each, in order", kind=Kind.LABEL_COUNT)
    return labels
