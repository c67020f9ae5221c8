"""Work out how a delimited text file is laid out, from its first lines."""

import csv
from collections import Counter
from dataclasses import dataclass

from orchestrator.datasets.cells import is_missing, is_number
from orchestrator.datasets.problem import DataError, Kind

SAMPLE_LINES = 200
_SEPARATORS = ("\t", ";", "|", ",", None)  # None is any run of spaces


@dataclass(frozen=True)
class Layout:
    separator: str | None
    columns: int
    header: tuple[str, ...]
    first_line: int
    decimal_comma: bool
    trailing_separator: bool

    def cells(self, line: str) -> list[str]:
        cells = split(line, self.separator)
        return cells[:-1] if self.trailing_separator and not cells[-1] else cells


def split(line: str, separator: str | None) -> list[str]:
    if '"' not in line or "\0" in line:
        return [cell.strip() for cell in line.split(separator)]
    reader = csv.reader([line.strip(" \n")], delimiter=separator or " ", skipinitialspace=True)
    return [cell.strip() for cell in next(reader)]


def detect(lines: list[tuple[int, str]], *, is_ragged: bool, picks_columns: bool) -> Layout:
    if not lines:
        raise DataError(1, "the file has no rows", "put one sample on each row", kind=Kind.NO_ROWS)
    separator = max(_SEPARATORS, key=lambda candidate: _plausibility(lines, candidate))
    rows = [(number, split(line, separator)) for number, line in lines]
    if is_ragged:
        return _ragged_layout(rows, separator)
    [(width, _)] = Counter(len(cells) for _, cells in reversed(rows)).most_common(1)
    start = _first_sample([cells for _, cells in rows], width)
    if start is None or width < 2:
        fix = "separate the features and the label with commas, semicolons, tabs or spaces"
        top_line, _ = lines[0]
        raise DataError(top_line, "no row of numbers with a label was found", fix, kind=Kind.NO_ROWS)
    body = [cells for _, cells in rows[start:]]
    first_line, _ = lines[start]
    line_above, text_above = lines[start - 1] if start else (0, "")
    above = split(text_above.lstrip("# "), separator) if start else []
    has_trailing_separator = width > 2 and not any(cells[-1] for cells in (*body, above) if len(cells) == width)
    columns = width - 1 if has_trailing_separator else width
    has_header = len(above) >= columns and sum(1 for name in above if name) > 1
    header = tuple(above[:columns]) if has_header else ()
    if len(body) > 1 and not header and _may_be_header(body[0][:columns]):
        cause = "the first row only counts upwards, so it could be a header or a sample"
        fix = "if it is a header, start its names with letters or delete it; if it is a sample, move it down"
        raise DataError(first_line, cause, fix, kind=Kind.FIRST_ROW)
    if header and not picks_columns and _is_row_index(header[0], [cells[0] for cells in body]):
        fix = "leave it out with `ignore: [0]`, or name it if it really is a feature"
        raise DataError(line_above, "the first column has no name and only numbers the rows", fix, kind=Kind.ROW_INDEX)
    return Layout(separator, columns, header, first_line, _has_decimal_comma(body), has_trailing_separator)


def _ragged_layout(rows: list[tuple[int, list[str]]], separator: str | None) -> Layout:
    """Widths say nothing here, so a sample is any row with a number for its first or second cell."""
    samples = [number for number, cells in rows if len(cells) > 1 and any(map(is_number, cells[:2]))]
    first_line = samples[0] if samples else min(number for number, _ in rows)
    decimal_comma = _has_decimal_comma([cells for number, cells in rows if number >= first_line])
    return Layout(separator, 0, (), first_line, decimal_comma, trailing_separator=False)


def _has_decimal_comma(rows: list[list[str]]) -> bool:
    return any("," in cell and is_number(cell) for cells in rows for cell in cells)


def _plausibility(lines: list[tuple[int, str]], separator: str | None) -> tuple[bool, float]:
    """Whether the separator splits most of the last lines, and the share of their cells that are then numbers."""
    cells = [cell for _, line in lines[-20:] for cell in split(line, separator) if cell]
    splits = sum(len(split(line, separator)) > 1 for _, line in lines[-20:]) * 2 >= len(lines[-20:])
    return splits, round(sum(map(is_number, cells)) / max(1, len(cells)), 2)


def _first_sample(rows: list[list[str]], width: int) -> int | None:
    """Titles and headers are words. A damaged sample still counts, so that it is reported and not skipped."""
    below_header = False
    for index, cells in enumerate(rows):
        numbers = [cell for cell in cells if is_number(cell)]
        words = [cell for cell in cells if not is_number(cell) and not is_missing(cell)]
        next_is_numeric = index + 1 < len(rows) and all(map(is_number, filter(None, rows[index + 1])))
        is_numbered_header = bool(words) and _is_counting(numbers) and next_is_numeric and not below_header
        is_mostly_numbers = len(numbers) >= len(words) and (len(numbers) > 1 or len(cells) == width <= 3)
        if numbers and not is_numbered_header and (below_header or not words or is_mostly_numbers):
            return index
        below_header |= is_numbered_header or len(words) == width
    return None


def _is_counting(cells: list[str]) -> bool:
    return len(cells) > 3 and any(cells == [str(first + n) for n in range(len(cells))] for first in (0, 1))


def _may_be_header(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if is_number(cell)]
    return _is_counting(numbers) and (numbers[0] == "0" or len(numbers) < len(cells))


def _is_row_index(name: str, cells: list[str]) -> bool:
    return name in ("", "Unnamed: 0") and all(map(str.isdigit, cells)) and len(set(cells)) == len(cells)
