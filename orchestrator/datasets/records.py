"""A text file as raw records for a task to parse: each line fills a row of the matrix, with NULs after it."""

import math
from collections.abc import Iterator
from pathlib import Path

from orchestrator.datasets.dataset import Dataset, Span, matrix_path
from orchestrator.datasets.problem import DataError, Kind
from orchestrator.datasets.tables.lines import all_lines
from orchestrator.storage import write_whole

# Every row is as long as the longest line, so one long line could make a huge matrix of a small file.
MAX_GROWTH = 20
SPARE_BYTES = 256 << 20


def convert_records(path: Path, name: str) -> Dataset:
    rows = 0
    longest = 0
    longest_line = 1
    for number, record in _records(path):
        rows += 1
        if len(record) >= longest:
            longest, longest_line = len(record), number
    if not rows:
        raise DataError(1, "the file has no rows", "put one record on each line", kind=Kind.NO_ROWS)
    if rows * longest > MAX_GROWTH * path.stat().st_size + SPARE_BYTES:
        cause = f"this line is over {MAX_GROWTH} times as long as most"
        raise DataError(longest_line, cause, "shorten it, or split it")
    width = math.ceil(longest / 4)  # in 32-bit cells
    write_whole(matrix_path(name), (record.ljust(4 * width, b"\0") for _, record in _records(path)))
    return Dataset(name, "lines", rows, width, 0, Span(0, 0, is_whole=False))


def _records(path: Path) -> Iterator[tuple[int, bytes]]:
    return ((number, line.encode()) for number, line in all_lines(path) if line.strip())
