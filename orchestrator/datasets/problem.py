"""What is wrong in a data file."""

import contextlib
from collections.abc import Iterator


class DataError(Exception):
    """In a binary file, `line` counts rows from 1."""

    def __init__(self, line: int, cause: str, fix: str, file: str | None = None) -> None:
        super().__init__(cause)
        self.line, self.cause, self.fix, self.file = line, cause, fix, file


@contextlib.contextmanager
def blaming(file: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        error.file = error.file or file
        raise
