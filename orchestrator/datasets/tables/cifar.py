"""CIFAR-10's batches, in their binary form or as the pickles of its Python form."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.problem import DataError, Note
from orchestrator.datasets.tables.table import BLOCK_CELLS, Converters, Matrix, Table, to_matrix

PIXELS = 32 * 32 * 3
CLASSES = 10
_MAX_PICKLE_BYTES = 1 << 30
_ARRAY_PARTS = {"_reconstruct", "_frombuffer", "ndarray", "dtype"}


class _Inert:
    """Stands in for what a pickle would call. It only keeps what it is given."""

    def __init__(self, *arguments: object) -> None:
        self.given = arguments

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.given = (*self.given, *state)


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes for Python 2
            return lambda text, _: text.encode("latin-1")
        if module.partition(".")[0] == "numpy" and name in _ARRAY_PARTS:
            return _Inert
        raise pickle.UnpicklingError(f"it would run {module}.{name}")


def _unpickled(path: Path) -> dict[str, Any]:
    """The values are whatever the user's file holds."""
    try:
        if path.stat().st_size > _MAX_PICKLE_BYTES:
            raise pickle.UnpicklingError("it is over 1 GiB")
        with path.open("rb") as file:
            content = _Unpickler(file, encoding="bytes").load()
        return {key.decode() if isinstance(key, bytes) else key: value for key, value in content.items()}
    except OSError:
        raise
    except Exception as error:  # A damaged pickle can raise anything.
        raise DataError(1, f"this pickle is no CIFAR-10 batch: {error}", "save the data as .npy", str(path)) from None


def is_pickle(start: bytes) -> bool:
    return start[:1] == b"\x80"


def batch_files(folder: Path) -> list[Path]:
    return sorted(folder.glob("data_batch_[0-9]*"))


def _read(path: Path) -> tuple[NDArray[np.uint8], NDArray[np.integer]]:
    """The pictures and their labels."""
    with path.open("rb") as file:
        start = file.read(1)
    try:
        if is_pickle(start):
            content = _unpickled(path)
            pixels = max((each for each in content["data"].given if isinstance(each, bytes | bytearray)), key=len)
            labels: NDArray[np.integer] = np.array(content["labels"], dtype=np.int64)
            pictures = np.frombuffer(pixels, np.uint8).reshape(len(labels), PIXELS)
        else:
            records = np.memmap(path, np.uint8, mode="r").reshape(-1, 1 + PIXELS)
            pictures, labels = records[:, 1:], records[:, 0]
    except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
        raise DataError(1, "this is not a whole CIFAR-10 batch", "copy it again", str(path)) from None
    if len(strange := np.flatnonzero((labels < 0) | (labels >= CLASSES))):
        cause = f"the label {labels[strange[0]]} is none of CIFAR-10's"
        raise DataError(int(strange[0]) + 1, cause, "copy the file again", str(path))
    return pictures, labels


class CifarTable(Table):
    kind = "CIFAR-10"
    columns = PIXELS + 1
    labels = 1
    shape = (32, 32, 3)

    def __init__(self, path: Path) -> None:
        self._files = batch_files(path) if path.is_dir() else [path]
        folder = path if path.is_dir() else path.parent
        if path.is_dir() and (test := next(path.glob("test_batch*"), None)):
            self.notes = (Note(f"{test.name} is left out: name it in a phase's own `data`"),)
        names: list[bytes] | list[str] = []
        if (folder / "batches.meta.txt").is_file():
            names = (folder / "batches.meta.txt").read_bytes().split()
        elif (folder / "batches.meta").is_file():
            names = _unpickled(folder / "batches.meta").get("label_names", [])
        self._names = np.array(names if len(names) == CLASSES else range(CLASSES))

    def holds_words(self, column: int) -> bool:
        return True

    def blocks(self, converters: Converters) -> Iterator[Matrix]:
        done = 0
        rows = BLOCK_CELLS // self.columns
        for pictures, labels in map(_read, self._files):
            for start in range(0, len(labels), rows):
                block = pictures[start : start + rows].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
                yield to_matrix([block, self._names[labels[start : start + rows]]], converters, done)
                done += len(block)
