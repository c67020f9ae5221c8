"""A piece of the data on a source's device, read by the row."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.runtime.host import RuntimeFault

IN_MEMORY_BYTES = 16 << 20
_SEND_AGAIN = "Run `deploy run --resume`, which sends it afresh."


class RowFile:
    """A small one is held in memory. A large one is not even mapped, so it may exceed what 32 bits can address."""

    def __init__(self, path: Path, rows: int, row_bytes: int) -> None:
        self._row_bytes = row_bytes
        self._size = rows * row_bytes
        try:
            # The agent checked its hash before the run, and noted when it had last changed.
            noted = path.parents[1] / "data_hashes" / path.name
            self._changed_at = int(noted.read_text().split()[1])
            self._file = path.open("rb", buffering=0)
        except OSError as error:
            raise RuntimeFault(f"cannot read its data: {error}. {_SEND_AGAIN}") from None
        self._content = self._file.readall() if self._size <= IN_MEMORY_BYTES else None
        self._require_unchanged()

    def __enter__(self) -> "RowFile":
        return self

    def __exit__(self, *failure: object) -> None:
        self._file.close()

    def read(self, rows: Sequence[int]) -> bytes:
        width = self._row_bytes
        if isinstance(rows, range):
            starts, length = [rows.start * width], len(rows) * width
        else:
            starts, length = [row * width for row in rows], width
        if (content := self._content) is not None:
            return b"".join([content[start : start + length] for start in starts])
        descriptor = self._file.fileno()
        batch = b"".join([os.pread(descriptor, length, start) for start in starts])
        self._require_unchanged()
        return batch

    def _require_unchanged(self) -> None:
        status = os.fstat(self._file.fileno())
        if (status.st_size, status.st_ctime_ns) != (self._size, self._changed_at):
            raise RuntimeFault(f"its data was changed on the device during the run. {_SEND_AGAIN}")
