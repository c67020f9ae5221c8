"""NumPy's .npy and .npz files, and MNIST's IDX files. They are read a block at a time, and nothing is unpickled."""

import contextlib
import functools
import math
import struct
import tokenize
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.tables.table import BLOCK_CELLS, Cells, Converters, Matrix, Table, open_binary, to_matrix

MAX_ROW_BYTES = 256 << 20
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
# The usual names of the arrays in an .npz file
_FEATURES = ("x", "features", "data", "images", "inputs", "arr_0")
_LABELS = ("y", "labels", "label", "target", "targets", "arr_1")

Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]


def is_idx(start: bytes) -> bool:
    return len(start) > 3 and start[:2] == b"\0\0" and start[2] in _IDX_TYPES and 0 < start[3] < 6


class Array:
    def __init__(self, opener: Opener) -> None:
        self._open = opener
        with self._open() as file:
            self.shape, self._is_fortran, self.dtype = _header(file)
        if self.dtype.hasobject or (self.dtype.kind not in "biufSU" and not self.dtype.names):
            raise DataError(1, f"the array holds {self.dtype}, not numbers or text", "save it with a numeric dtype")
        if not self.shape or not math.prod(self.shape):
            raise DataError(1, f"the array has the shape {self.shape}, so no rows", "save one row for each sample")
        self.field_types = [self.dtype]
        if self.dtype.names and self.dtype.fields:
            fields = [self.dtype.fields[name] for name in self.dtype.names]
            self.field_types = [field_type for field_type, *_ in fields]
        self.widths = [math.prod(self.shape[1:]) * math.prod(each.shape) for each in self.field_types]

    def column_names(self) -> Iterator[str]:
        """A field of several numbers is named as a list in Parquet is. A plain array's columns are blank."""
        for name, width in zip(self.dtype.names or ("",), self.widths, strict=True):
            if width == 1 or not name:
                yield from [name] * width
            else:
                yield from (f"{name}[{index}]" for index in range(width))

    def parts(self, rows: int) -> Iterator[list[Cells]]:
        """Rows of it, with a part for each field."""
        with self._open() as file:
            _header(file)
            step = self.shape[0] if self._is_fortran else rows  # In Fortran's order, no row is in one piece.
            for start in range(0, self.shape[0], step):
                shape = (min(step, self.shape[0] - start), *self.shape[1:])
                size = math.prod(shape) * self.dtype.itemsize
                content = file.read(size)
                if len(content) < size:
                    cause = f"the file ends before its {self.shape[0]} rows do"
                    raise DataError(start + 1, cause, "copy it again", kind=Kind.DAMAGED)
                read = np.frombuffer(content, self.dtype).reshape(shape, order="F" if self._is_fortran else "C")
                for block in (read[first : first + rows] for first in range(0, len(read), rows)):
                    yield [block[name] for name in self.dtype.names] if self.dtype.names else [block]


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """The shape, whether it is in Fortran's order, and the type."""
    start = file.read(4)
    try:
        if is_idx(start):
            type_code, dimensions = start[2:]
            return struct.unpack(f">{dimensions}I", file.read(4 * dimensions)), False, np.dtype(_IDX_TYPES[type_code])
        major_version = file.read(4)[2]
        read = npy.read_array_header_1_0 if major_version == 1 else npy.read_array_header_2_0
        shape, is_fortran, dtype = read(file)
    except (ValueError, IndexError, struct.error, SyntaxError, tokenize.TokenError) as error:
        raise DataError(1, f"its header is damaged: {error}", "save or copy it again", kind=Kind.DAMAGED) from None
    if math.prod(shape[1:]) * dtype.itemsize > MAX_ROW_BYTES:
        raise DataError(1, f"a row has over {MAX_ROW_BYTES >> 20} MiB", "put the samples along the first axis")
    return shape, is_fortran, dtype


class ArrayTable(Table):
    """One array, or the features and the labels side by side."""

    declares_header = True

    def __init__(self, kind: str, *arrays: Array) -> None:
        self.kind = kind
        self._arrays = arrays
        first = arrays[0]
        self.columns = sum(sum(array.widths) for array in arrays)
        if len({array.shape[0] for array in arrays}) > 1:
            cause = f"it has {first.shape[0]} rows of features and {arrays[1].shape[0]} labels"
            raise DataError(1, cause, "save one label for each row", kind=Kind.LABEL_COUNT)
        if len(first.shape) > 2:
            self.shape = first.shape[1:]
            self.labels = 0
        if len(arrays) > 1:
            self.labels = sum(arrays[1].widths)
        if first.dtype.names and len(first.shape) == 1:
            self.header = tuple(name for array in arrays for name in array.column_names())

    def holds_words(self, column: int) -> bool:
        end = 0
        for array in self._arrays:
            for field_type, width in zip(array.field_types, array.widths, strict=True):
                end += width
                if column < end:
                    return field_type.base.kind in "SU"
        raise IndexError(column)

    def blocks(self, converters: Converters) -> Iterator[Matrix]:
        rows = max(1, BLOCK_CELLS // self.columns)
        for number, parts in enumerate(zip(*(array.parts(rows) for array in self._arrays), strict=True)):
            yield to_matrix([part for some in parts for part in some], converters, number * rows)


def single_array(path: Path, kind: str) -> ArrayTable:
    return ArrayTable(kind, Array(functools.partial(open_binary, path)))


@contextlib.contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with path.open("rb") as file:
        try:
            yield zipfile.ZipFile(file)
        except (OSError, RuntimeError, ValueError, KeyError) as error:  # A damaged directory can raise any of these.
            raise zipfile.BadZipFile(error) from None


def archived_arrays(path: Path, chosen: tuple[str, ...]) -> ArrayTable:
    @contextlib.contextmanager
    def member(name: str) -> Iterator[IO[bytes]]:
        with _archive(path) as archive, archive.open(f"{name}.npy") as file:
            yield file

    with _archive(path) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if not names:
        raise DataError(1, "this is a spreadsheet or an archive", "save it as CSV, or unpack it")
    usual = [name for choices in (_FEATURES, _LABELS) for name in names if name.casefold() in choices]
    is_pair = len(names) == len(usual) == 2 and usual[0].casefold() in _FEATURES and usual[1].casefold() in _LABELS
    picked = list(chosen)
    if not picked and is_pair:
        picked = usual
    elif not picked and len(names) == 1:
        picked = names
    if not picked or not {*picked} <= {*names}:
        raise DataError(1, f"it holds the arrays {', '.join(names[:20])}", "name the features and labels in `arrays`")
    return ArrayTable("npz", *(Array(functools.partial(member, name)) for name in picked))
