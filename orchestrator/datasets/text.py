"""Read a delimited text file into blocks of the matrix. Nothing is dropped or guessed silently."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.labels import CLASSES, EITHER, IGNORED, Labels
from orchestrator.datasets.layout import SAMPLE_LINES, DataError, detect, filled_lines, is_missing, is_number
from orchestrator.datasets.padding import padded

BLOCK_CELLS = 1 << 20
MAX_CLASSES = 100_000


class TextReader:
    def __init__(self, path: Path, labels: Labels) -> None:
        self._path, self._labels = path, labels
        self.layout = layout = detect(list(itertools.islice(filled_lines(path), SAMPLE_LINES)), bool(labels.pad))
        if labels.pad:
            self.layout = layout = replace(layout, columns=len(layout.cells(next(self._lines())[1])))
            labels = Labels(labels.meaning, trailing=layout.columns - (labels.pad.length or 0))
        columns = labels.columns(layout)
        self.features = layout.columns - len(columns)
        self.label_names = tuple(layout.header[column] if layout.header else "" for column in columns)
        self.classes: dict[str, int] = {}  # of a single label column, in order of first appearance
        self._spellings: dict[str, int] = {}
        self._order = [*sorted(set(range(layout.columns)) - set(columns)), *columns]
        self._converters: dict[int | str, Callable[[str], float]] = {}
        if labels.meaning == IGNORED:
            self._converters = dict.fromkeys(columns, lambda cell: 0)
        elif len(columns) == 1:
            first = layout.cells(next(self._lines())[1])[columns[0] : columns[0] + 1]
            if labels.meaning == CLASSES or (labels.meaning == EITHER and not all(map(is_number, first))):
                self._converters = {columns[0]: self._class_index}

    def blocks(self) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Rows with their labels last, and the line of each."""
        lines = self._lines()
        while block := list(itertools.islice(lines, max(1, BLOCK_CELLS // self.layout.columns))):
            matrix = self._read_plain(block)
            if matrix is None:
                matrix = np.array([self._read_row(*item) for item in block], dtype="<f4")
            yield [number for number, _ in block], np.ascontiguousarray(matrix[:, self._order])

    def _lines(self) -> Iterator[tuple[int, str]]:
        lines = itertools.dropwhile(lambda item: item[0] < self.layout.first_line, filled_lines(self._path))
        if not self._labels.pad:
            return lines
        rows = padded(lines, self.layout, self._labels, self._labels.pad)
        return ((number, (self.layout.separator or " ").join(map(_quoted, cells))) for number, cells in rows)

    def _read_plain(self, block: list[tuple[int, str]]) -> NDArray[np.float32] | None:
        """NumPy reads well-formed rows quickly. Anything else is left to `_read_row`, which can say what is wrong."""
        try:
            matrix = np.loadtxt(
                [line for _, line in block],
                dtype="<f4",
                delimiter=self.layout.separator,
                comments=None,
                quotechar='"',
                converters=self._converters,
                ndmin=2,
            )
        except ValueError:
            return None
        is_whole = matrix.shape == (len(block), self.layout.columns) and not self.layout.decimal_comma
        return matrix if is_whole and np.isfinite(matrix).all() else None

    def _read_row(self, number: int, line: str) -> list[float]:
        cells = self.layout.cells(line)
        if len(cells) != self.layout.columns:
            cause = f"this row has {len(cells)} columns, and the others have {self.layout.columns}"
            raise DataError(number, cause, "complete or delete the row; for rows of any length, set `pad: true`")
        row = []
        for column, cell in enumerate(cells):
            try:
                row.append(self._converters.get(column, self._number)(cell))
            except ValueError as error:
                fix = "correct the cell or delete the row; if this column holds the classes, name it in `label`"
                raise DataError(number, f"column {column + 1}: {error}", fix) from None
        return row

    def _number(self, cell: str) -> float:
        if not is_number(cell):
            raise ValueError(f"'{cell[:40]}' is not a number" if cell else "the cell is empty")
        if "," in cell and self._commas_may_group:
            raise ValueError(f"the comma in '{cell}' could mark decimals or thousands; save it with a decimal point")
        if "." in cell and self.layout.decimal_comma:
            raise ValueError(f"'{cell}' has a point where other cells have a decimal comma")
        value = float(cell.replace(",", "."))
        if abs(value) > float(np.finfo(np.float32).max):
            raise ValueError(f"'{cell}' is too large for a 32-bit float")
        return value

    @functools.cached_property
    def _commas_may_group(self) -> bool:
        """Whether every number with a comma looks like 1,234."""
        cells = (cell for _, line in self._lines() for cell in self.layout.cells(line) if "," in cell)
        return all(re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", cell) for cell in cells if is_number(cell))

    def _class_index(self, cell: str) -> int:
        if cell not in self._spellings:
            name = unicodedata.normalize("NFKC", cell).strip()
            if is_missing(name) and name.casefold() not in ("none", "-"):
                raise ValueError("the label is missing")
            if is_number(name):
                value = self._number(name)
                if not value.is_integer():
                    raise ValueError(f"the label {name} is not a whole number or a class name, as a classifier needs")
                name = str(int(value))
            self._check_new_class(name)
            self._spellings[cell] = self.classes.setdefault(name, len(self.classes))
        return self._spellings[cell]

    def _check_new_class(self, name: str) -> None:
        first = next(iter(self.classes), name)
        if is_number(first) != is_number(name):
            raise ValueError(f"the label '{name[:40]}' and the label '{first[:40]}' are not both numbers or both names")
        if len(self.classes) >= MAX_CLASSES:
            raise ValueError(f"there are over {MAX_CLASSES:,} different labels, so this is not a column of classes")


def _quoted(cell: str) -> str:
    return cell if is_number(cell) and "," not in cell else '"{}"'.format(cell.replace('"', '""'))
