"""Delimited text. Polars reads well-formed pieces, and any other is read a cell at a time, to say what is wrong."""

import functools
import itertools
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from orchestrator.datasets.cells import is_number, number
from orchestrator.datasets.problem import DataError, Kind, Note
from orchestrator.datasets.reading import Reading
from orchestrator.datasets.tables.layout import SAMPLE_LINES, Layout, detect
from orchestrator.datasets.tables.lines import Line, all_lines, chunks, count_lines, is_filled, lines_of
from orchestrator.datasets.tables.padding import padded
from orchestrator.datasets.tables.table import BLOCK_CELLS, Converters, Matrix, Table, fix_for

_PARSERS = 2  # each has all of Polars' threads; the second fills their pauses
Parsed = tuple[Matrix, dict[int, pl.Series]]  # the numbers, and the columns that are left as text


class TextTable(Table):
    kind = "text"

    def __init__(self, path: Path, reading: Reading, layout: Layout | None = None) -> None:
        self._path = path
        self._reading = reading
        sample = list(itertools.islice(filter(is_filled, all_lines(path)), SAMPLE_LINES))
        self._layout = layout or detect(sample, is_ragged=bool(reading.pad), picks_columns=reading.picks_columns)
        self.first_line = self._layout.first_line
        self.header = self._layout.header
        _, self._first_row = next(self._rows(all_lines(path)))
        if reading.pad:
            self._layout = replace(self._layout, columns=len(self._first_row))
            self.labels = len(self._first_row) - (reading.pad.length or 0)
        self.columns = self._layout.columns
        above = [number for number, _ in sample if number < self.first_line]
        self.header_line = above[-1] if self.header else self.first_line
        titles = above[:-1] if self.header else above
        if titles:
            lines = "filled line is" if len(titles) == 1 else f"{len(titles)} filled lines are"
            self.notes = (Note(f"the first {lines} taken for a title", Kind.TITLE),)

    def holds_words(self, column: int) -> bool:
        return not all(map(is_number, self._first_row[column : column + 1]))

    def line_of(self, row: int) -> int:
        line, _ = next(itertools.islice(filter(self._is_row, all_lines(self._path)), row, None))
        return line

    def blocks(self, converters: Converters) -> Iterator[Matrix]:
        ahead: deque[tuple[int, bytes, Future[Parsed | None]]] = deque()
        with ThreadPoolExecutor(_PARSERS) as pool:
            for first, piece in chunks(self._path):
                if (skipped := self.first_line - first) > 0:
                    first, piece = self.first_line, b"".join(piece.split(b"\n", skipped)[skipped:])
                ahead.append((first, piece, pool.submit(self._parse, piece, converters)))
                if len(ahead) > _PARSERS:
                    yield from self._finish(*ahead.popleft(), converters)
            while ahead:
                yield from self._finish(*ahead.popleft(), converters)

    def _parse(self, piece: bytes, converters: Converters) -> Parsed | None:
        layout = self._layout
        if self._reading.pad or not piece or (layout.decimal_comma and self._commas_may_group):
            return None
        parsed = self._parse_as_is(piece, converters)
        if parsed is None:  # Polars may yet take it without its blank lines and spare separators.
            lines = (line.strip(b" ") for line in piece.split(b"\n") if line.strip(b' \t,;|"'))
            if layout.separator is None and b'"' not in piece:
                lines = (b" ".join(line.split()) for line in lines)
            elif layout.trailing_separator and layout.separator:
                lines = (line.removesuffix(layout.separator.encode()) for line in lines)
            parsed = self._parse_as_is(b"\n".join(lines) + b"\n", converters)
        return parsed

    def _parse_as_is(self, piece: bytes, converters: Converters) -> Parsed | None:
        schema = {str(column): pl.String if column in converters else pl.Float32 for column in range(self.columns)}
        separator = self._layout.separator or " "
        decimal_comma = self._layout.decimal_comma
        try:
            frame = pl.read_csv(
                piece, has_header=False, schema=schema, separator=separator, decimal_comma=decimal_comma
            )
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            return None
        texts = {column: frame.to_series(column) for column in converters}
        points_in_text = (text.str.count_matches(".", literal=True).sum() for text in texts.values())
        if decimal_comma and b"." in piece and piece.count(b".") != sum(points_in_text):
            return None  # A number has a point, which Polars would take for a decimal one too.
        placeholders = [pl.lit(0, pl.Float32).alias(str(column)) for column in texts]
        matrix = frame.with_columns(placeholders).to_numpy(writable=True)
        is_whole = len(matrix) == count_lines(piece) and not any(text.has_nulls() for text in texts.values())
        return (matrix, texts) if is_whole and np.isfinite(matrix).all() else None

    def _finish(
        self, first: int, piece: bytes, future: "Future[Parsed | None]", converters: Converters
    ) -> Iterator[Matrix]:
        if parsed := future.result():
            matrix, texts = parsed
            try:
                for column, text in texts.items():
                    values = {cell: converters[column](cell) for cell in text.unique(maintain_order=True)}
                    matrix[:, column] = text.replace_strict(values, return_dtype=pl.Float32).to_numpy()
            except ValueError:
                pass  # Reading it a cell at a time, below, says where.
            else:
                yield matrix
                return
        rows = self._rows(lines_of(first, piece))
        while block := list(itertools.islice(rows, max(1, BLOCK_CELLS // 8 // self.columns))):
            yield np.array([self._read_row(*row, converters) for row in block], dtype="<f4")

    def _is_row(self, line: Line) -> bool:
        return line[0] >= self.first_line and is_filled(line)

    def _rows(self, lines: Iterable[Line]) -> Iterator[tuple[int, list[str]]]:
        rows = filter(self._is_row, lines)
        if self._reading.pad:
            return padded(rows, self._layout, self._reading, self._reading.pad)
        return ((number, self._layout.cells(line)) for number, line in rows)

    def _read_row(self, line: int, cells: list[str], converters: Converters) -> list[float]:
        if len(cells) != self.columns:
            cause = f"this row has {len(cells)} columns, and the others have {self.columns}"
            fix = "complete or delete the row; for rows of any length, set `pad: true`"
            raise DataError(line, cause, fix, kind=Kind.RAGGED)
        row = []
        for column, cell in enumerate(cells):
            try:
                row.append(converters.get(column, self._number)(cell))
            except ValueError as error:
                kind = Kind.LABEL if column in converters else Kind.CELL
                raise DataError(line, str(error), fix_for(error), kind=kind, column=column + 1) from None
        return row

    def _number(self, cell: str) -> float:
        value = number(cell)
        if "," in cell and self._commas_may_group:
            raise ValueError(f"the comma in '{cell}' could mark decimals or thousands; save it with a decimal point")
        if "." in cell and self._layout.decimal_comma:
            raise ValueError(f"'{cell}' has a point where other cells have a decimal comma")
        return value

    @functools.cached_property
    def _commas_may_group(self) -> bool:
        """Whether every number with a comma looks like 1,234."""
        rows = filter(self._is_row, all_lines(self._path))
        cells = (cell for _, line in rows for cell in self._layout.cells(line) if "," in cell)
        return all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in cells if is_number(cell))


def labels_table(path: Path, rows: int) -> TextTable:
    """A file of labels may have a single column, in which only the count of its lines tells a header from a class."""
    lines = list(itertools.islice(filter(is_filled, all_lines(path)), SAMPLE_LINES))
    texts = [text.strip() for _, text in lines]
    if not texts or re.search(r"[,;\t|]|\d +[\d-]", texts[-1]):  # It has several columns.
        return TextTable(path, Reading(ignore=("",)))
    counts = Counter(text.strip() for _, text in filter(is_filled, all_lines(path)))
    surplus = counts.total() - rows
    has_header = 0 < surplus < len(lines) and all(counts[text] == 1 and not is_number(text) for text in texts[:surplus])
    header = (texts[surplus - 1],) if has_header else ()
    first_line, _ = lines[surplus if has_header else 0]
    layout = Layout("\t", 1, header, first_line, decimal_comma=False, trailing_separator=False)
    return TextTable(path, Reading(), layout)
