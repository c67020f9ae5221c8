"""Read a delimited text file into blocks of the matrix. Nothing is dropped or guessed silently."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.layout import SAMPLE_LINES, DataError, Layout, detect, filled_lines, is_missing, is_number

BLOCK_CELLS = 1 << 20
MAX_CLASSES = 100_000
MAX_LINE = 16 << 20


class TextReader:
    def __init__(self, path: Path, label: str | None) -> None:
        self._path = path
        self.layout = detect(list(itertools.islice(self._lines(), SAMPLE_LINES)))
        self._label = _label_column(self.layout, label)
        self.classes: dict[str, int] = {}  # in order of first appearance
        self._spellings: dict[str, int] = {}

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        lines = itertools.dropwhile(lambda item: item[0] < self.layout.first_line, self._lines())
        while block := list(itertools.islice(lines, max(1, BLOCK_CELLS // self.layout.columns))):
            matrix = self._read_plain(block)
            if matrix is None:
                matrix = np.array([self._read_row(*item) for item in block], dtype="<f4")
            order = [column for column in range(self.layout.columns) if column != self._label]
            yield np.ascontiguousarray(matrix[:, [*order, self._label]])

    def _lines(self) -> Iterator[tuple[int, str]]:
        try:
            with self._path.open(encoding="utf-8-sig") as file:
                for number, line in filled_lines(iter(lambda: file.readline(MAX_LINE), "")):
                    if len(line) == MAX_LINE:
                        raise DataError(number, f"the line is over {MAX_LINE >> 20} MiB", "put one sample on each row")
                    yield number, line
        except UnicodeDecodeError:
            raise DataError(1, "the file is not UTF-8 text", "save it as CSV in UTF-8") from None

    def _read_plain(self, block: list[tuple[int, str]]) -> NDArray[np.float32] | None:
        """NumPy reads well-formed rows quickly. Anything else is left to `_read_row`, which can say what is wrong."""
        try:
            matrix = np.loadtxt(
                [line for _, line in block],
                dtype="<f4",
                delimiter=self.layout.separator,
                comments=None,
                quotechar='"',
                converters={self._label: self._class_index},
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
            raise DataError(number, cause, "complete or delete the row")
        row = []
        for column, cell in enumerate(cells):
            try:
                row.append(self._class_index(cell) if column == self._label else self._number(cell))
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
                    raise ValueError(f"the label {name} is not a whole number or a class name")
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


def _label_column(layout: Layout, label: str | None) -> int:
    names = [name.casefold() for name in layout.header]
    if label is None:
        return layout.columns - 1
    if label.strip().casefold() in names:
        return names.index(label.strip().casefold())
    if re.fullmatch(r"-?\d{1,9}", label, re.ASCII) and -layout.columns <= int(label) < layout.columns:
        return int(label) % layout.columns
    known = f"one of {', '.join(layout.header[:20])}, or " if layout.header else ""
    fix = f"set experiment.data.label to {known}an index from 0 to {layout.columns - 1}"
    raise DataError(layout.first_line, f"there is no column '{label}'", fix)
