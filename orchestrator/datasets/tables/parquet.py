"""Parquet files."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from orchestrator.datasets.problem import DataError, Kind, Note
from orchestrator.datasets.tables.table import BLOCK_CELLS, Cells, Converters, Matrix, Table, to_matrix

_PANDAS_INDEX = "__index_level_"


@contextlib.contextmanager
def _as_damage() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = f"it cannot be read as Parquet: {str(error)[:200]}"
        raise DataError(1, cause, "save or copy it again", kind=Kind.DAMAGED) from None


class ParquetTable(Table):
    kind = "Parquet"
    declares_header = True

    def __init__(self, path: Path) -> None:
        self._frame = pl.scan_parquet(path.absolute(), glob=False)
        with _as_damage():
            first = self._frame.head(1).collect()
        if first.is_empty():
            raise DataError(1, "the file has no rows", "put one sample on each row", kind=Kind.NO_ROWS)
        self._names = [name for name in first.columns if not name.startswith(_PANDAS_INDEX)]
        if len(self._names) < first.width:
            self.notes = (Note("pandas' unnamed index is left out"),)
        self._widths: dict[str, int] = {}  # A column of lists is as many columns as its first list is long.
        self._is_text: list[bool] = []
        header: list[str] = []
        for name in self._names:
            column = first[name]
            if _is_list(column):
                width = self._widths[name] = 0 if column[0] is None else len(column[0])
                header += [f"{name}[{index}]" for index in range(width)]
                self._is_text += [False] * width
            else:
                header.append(name)
                self._is_text.append(not _is_numeric(column))
        self.header = tuple(header)
        self.columns = len(header)

    def holds_words(self, column: int) -> bool:
        return self._is_text[column]

    def blocks(self, converters: Converters) -> Iterator[Matrix]:
        done = 0
        with _as_damage():
            for frame in self._frame.collect_batches(chunk_size=max(1, BLOCK_CELLS // self.columns)):
                yield to_matrix([self._part(frame[name], done) for name in self._names], converters, done)
                done += len(frame)

    def _part(self, column: pl.Series, done: int) -> Cells:
        if _is_list(column):
            width = self._widths[column.name]
            column = column.cast(pl.List(pl.Float64))
            if len(ragged := (column.list.len().fill_null(-1) != width).arg_true()):
                cause = f"this list in {column.name} does not have the {width} numbers that the first has"
                raise DataError(done + ragged[0] + 1, cause, "complete or delete the row", kind=Kind.RAGGED)
            return column.list.to_array(width).to_numpy()
        is_whole_decimal = isinstance(column.dtype, pl.Decimal) and not column.dtype.scale  # Such ids outgrow a float.
        if _is_numeric(column) and not is_whole_decimal:
            return (column if column.dtype.is_integer() else column.cast(pl.Float64)).to_numpy()
        return column.cast(pl.String).fill_null("").to_numpy()


def _is_list(column: pl.Series) -> bool:
    return isinstance(column.dtype, pl.List | pl.Array)


def _is_numeric(column: pl.Series) -> bool:
    return column.dtype.is_numeric() or column.dtype == pl.Boolean
