"""A text file as pieces of whole lines."""

import codecs
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.tables.table import open_binary

CHUNK = 8 << 20
MAX_LINE = 16 << 20

Line = tuple[int, str]  # with its number


def chunks(path: Path, size: int = CHUNK) -> Iterator[tuple[int, bytes]]:
    """The number of each piece's first line, and the piece, in which every line ends in LF."""
    with open_binary(path) as file:
        number = 1
        rest = file.read(3).removeprefix(codecs.BOM_UTF8)
        while (more := file.read(size)) or rest:
            text = rest + more
            # A CR at the very end is left for the next piece, since its LF may follow.
            end = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1 if more else len(text)
            piece, rest = text[:end], text[end:]
            if len(rest) >= MAX_LINE:
                raise DataError(number, f"the line is over {MAX_LINE >> 20} MiB", "put one sample on each row")
            if b"\r" in piece:
                piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if piece:
                yield number, piece if piece.endswith(b"\n") else piece + b"\n"
                number += count_lines(piece)


def count_lines(piece: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(piece, np.uint8) == ord("\n")))  # five times as fast as bytes.count


def lines_of(first: int, piece: bytes) -> Iterator[Line]:
    try:
        return enumerate(piece.decode().split("\n")[:-1], first)
    except UnicodeDecodeError as error:
        line = first + piece.count(b"\n", 0, error.start)
        raise DataError(line, "the file is not UTF-8 text", "save it as CSV in UTF-8", kind=Kind.ENCODING) from None


def all_lines(path: Path) -> Iterator[Line]:
    return (line for chunk in chunks(path, 1 << 18) for line in lines_of(*chunk))


def is_filled(line: Line) -> bool:
    """Whether it has more than separators. A # starts no comment, or a row that opens with #N/A would vanish."""
    _, text = line
    return bool(text.lstrip(' \t,;|"'))
