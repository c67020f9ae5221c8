"""A reader that leaves early, as `head` does, must change neither a verb's work nor its exit code."""

import io
import os
import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Output(io.FileIO):
    """It drops what nobody reads any more."""

    has_reader = True

    def write(self, content: "ReadableBuffer", /) -> int:
        try:
            return super().write(content)
        except ConnectionError:
            self.has_reader = False
            return memoryview(content).nbytes


def outlast_readers() -> None:
    sys.stdout = _lasting(sys.stdout, errors="replace")  # as in an ASCII locale
    sys.stderr = _lasting(sys.stderr, errors="backslashreplace")


def has_reader(stream: TextIO) -> bool:
    """False once a write has found the pipe closed. A verb that only prints, and has no end, ends by this."""
    raw = getattr(getattr(stream, "buffer", None), "raw", None)
    return not isinstance(raw, _Output) or raw.has_reader


def _lasting(stream: TextIO | None, errors: str) -> TextIO:
    if stream is None:  # it was closed from the start, as by `>&-`
        return open(os.devnull, "w", errors=errors)
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    buffer = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(
        buffer, stream.encoding, errors, line_buffering=stream.line_buffering or stream.write_through
    )
