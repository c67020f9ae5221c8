"""What every reader offers."""

import gzip
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, cast

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.cells import CellError, number
from orchestrator.datasets.problem import DataError, Kind, Note

BLOCK_CELLS = 1 << 20
CELL_FIX = (
    "correct the cell or delete the row; if the column is the label or no feature, name it in `label` or `ignore`"
)

Matrix = NDArray[np.float32]
Cells = NDArray[np.generic]  # as a file has them: numbers of any type, or text
Converters = Mapping[int, Callable[[str], float]]  # for the columns that are not plain numbers


class Table(ABC):
    kind: str
    columns: int
    header: tuple[str, ...] = ()
    header_line = 1
    declares_header = False  # whether the format keeps the names apart from the rows
    labels: int | None = None  # how many columns at the end are labels, where the format says so
    shape: tuple[int, ...] | None = None  # of a sample, where the format says so
    notes: tuple[Note, ...] = ()

    @abstractmethod
    def holds_words(self, column: int) -> bool:
        """Whether the column is text, as far as that can be told without reading it all."""

    @abstractmethod
    def blocks(self, converters: Converters) -> Iterator[Matrix]:
        """All its rows, some at a time. Raises DataError at the first that is wrong."""

    def line_of(self, row: int) -> int:
        return row + 1


def fix_for(error: ValueError) -> str:
    """For a cell that a converter refuses."""
    return error.fix if isinstance(error, CellError) else CELL_FIX


def open_binary(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    if is_packed:
        return cast(IO[bytes], gzip.open(path))  # It is one, but the standard library's stubs do not say so.
    return path.open("rb")


def to_matrix(parts: list[Cells], converters: Converters, first_row: int) -> Matrix:
    """Arrays of any type, side by side, as finite numbers."""
    parts = [part.reshape(len(part), -1) for part in parts]
    matrix = np.empty((len(parts[0]), sum(part.shape[1] for part in parts)), "<f4")
    start = 0
    for part in parts:
        stop = start + part.shape[1]
        if part.dtype.kind in "biuf":
            with np.errstate(over="ignore"):
                matrix[:, start:stop] = part
            to_convert = sorted(column for column in converters if start <= column < stop)
        else:
            to_convert = list(range(start, stop))
        for column in to_convert:
            matrix[:, column] = _convert(part[:, column - start], converters.get(column, number), first_row, column)
        start = stop
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        cause = "the cell is empty or NaN" if np.isnan(matrix[row, column]) else "the number is infinite, or too large"
        raise DataError(first_row + row + 1, cause, CELL_FIX, kind=Kind.CELL, column=int(column) + 1)
    return matrix


def _convert(cells: Cells, converter: Callable[[str], float], first_row: int, column: int) -> Matrix:
    """Each distinct cell is converted once, in the order in which they first appear."""
    cells = cells.astype(np.uint8) if cells.dtype.kind == "b" else cells
    distinct, firsts, places = np.unique(cells, return_index=True, return_inverse=True)
    values = np.empty(len(distinct), "<f4")
    for index in np.argsort(firsts):
        cell = distinct[index]
        try:
            values[index] = converter((cell.decode() if isinstance(cell, bytes) else str(cell)).strip())
        except ValueError as error:
            line = first_row + int(firsts[index]) + 1
            kind = Kind.CELL if converter is number else Kind.LABEL
            raise DataError(line, str(error), fix_for(error), kind=kind, column=column + 1) from None
    return values[places]
