"""What is wrong in a data file, or worth knowing of it."""

import contextlib
import enum
from collections.abc import Iterator
from dataclasses import dataclass


class Kind(enum.StrEnum):
    """Of a file that stays on its device, the operator is told the kind of a mistake or note, and never its words."""

    OTHER = enum.auto()
    UNREADABLE = enum.auto()
    DAMAGED = enum.auto()
    ENCODING = enum.auto()
    NO_ROWS = enum.auto()
    FIRST_ROW = enum.auto()
    ROW_INDEX = enum.auto()
    RAGGED = enum.auto()
    CELL = enum.auto()
    LABEL = enum.auto()
    ONE_HOT = enum.auto()
    LABEL_COUNT = enum.auto()
    PICTURE = enum.auto()
    PICTURE_SIZE = enum.auto()
    TITLE = enum.auto()
    EMPTY_FOLDER = enum.auto()
    RECONVERTED = enum.auto()


@dataclass(frozen=True)
class Note:
    text: str
    kind: str = Kind.OTHER


class DataError(Exception):
    """In a binary file, `line` counts rows from 1. `column` counts from 1 too."""

    def __init__(
        self,
        line: int,
        cause: str,
        fix: str,
        file: str | None = None,
        kind: Kind = Kind.OTHER,
        column: int | None = None,
    ) -> None:
        self.line = line
        self.fix = fix
        self.file = file
        self.kind = kind
        self.column = column
        self.cause = f"column {column}: {cause}" if column else cause
        super().__init__(self.cause)


class SplitError(Exception):
    """The rows cannot be split as a phase says."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.cause, self.fix = cause, fix


@contextlib.contextmanager
def errors_in(file: str) -> Iterator[None]:
    """Names `file` as the place of each DataError that names none."""
    try:
        yield
    except DataError as error:
        error.file = error.file or file
        raise
