"""The column that says whose each row is. Its values are never read as numbers, so no two of them become one."""

import unicodedata
from collections.abc import Callable
from typing import IO

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.cells import CellError, is_missing
from orchestrator.datasets.problem import Note
from orchestrator.datasets.reading import IdColumn
from orchestrator.datasets.tables.table import Matrix

MAX_IDS = 100_000


class Ids:
    """Numbers the values as it meets them. Without a column it does nothing."""

    def __init__(self, column: IdColumn | None) -> None:
        self._column = column
        self._numbers: dict[str, int] = {}
        self._blocks: list[NDArray[np.int32]] = []

    def converters(self, of_labels_file: bool) -> dict[int, Callable[[str], float]]:
        column = self._column
        return {column.index: self._number} if column and column.is_in_labels_file == of_labels_file else {}

    def add(self, block: Matrix, of_labels_file: bool) -> None:
        for index in self.converters(of_labels_file):
            self._blocks.append(block[:, index].astype(np.int32))

    def append_to(self, file: IO[bytes]) -> tuple[str, ...]:
        """Returns the values in order, and writes the place that each row's has among them."""
        values = tuple(sorted(self._numbers, key=_sort_key))
        places = np.argsort([self._numbers[value] for value in values]).astype("<f4")
        for block in self._blocks:
            file.write(places[block].data)
        return values

    def notes(self) -> tuple[Note, ...]:
        """On values that may not be meant as participants of their own."""
        first_alike: dict[str, str] = {}
        notes = {}  # one of each sort
        for value in self._numbers:
            plain = " ".join(unicodedata.normalize("NFKC", value).casefold().split()).removesuffix(".0")
            if (other := first_alike.setdefault(plain.lstrip("0"), value)) != value:
                notes["alike"] = f"{other[:40]!r} and {value[:40]!r} look alike, and are two participants"
            if is_missing(value):
                notes["missing"] = f"{value!r} is a participant like any other, and not a missing value"
        return tuple(Note(f"in the column that `split` goes by, {text}") for text in notes.values())

    def _number(self, cell: str) -> float:
        value = cell.strip()
        if value in ("", "nan", "NaN"):  # A missing number is NaN in Parquet and NumPy.
            raise CellError("the cell is empty, so this row is nobody's", "fill it in, or delete the row")
        if value not in self._numbers and len(self._numbers) == MAX_IDS:
            raise CellError(f"it has over {MAX_IDS:,} values, each a participant", "split by another column")
        return self._numbers.setdefault(value, len(self._numbers))


def _sort_key(value: str) -> tuple[bool, int, str, str]:
    """Whole numbers by their size, however long they are, and then all others as text."""
    if not (value.isascii() and value.isdigit()):
        return True, 0, value, value
    digits = value.lstrip("0")
    return False, len(digits), digits, value
