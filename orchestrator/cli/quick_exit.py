"""Python frees every object before it exits, which takes a twentieth of a short command. The system does it at once."""

import atexit
import contextlib
import os
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def quick_exit() -> Iterator[None]:
    """Threads are still joined, and the exit handlers that the block registers still run, since ours comes last."""
    code: object = None

    def leave() -> None:
        if not isinstance(code, int):
            return
        with contextlib.suppress(OSError):  # Python's own exit then reports what could not be written.
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)

    atexit.register(leave)
    try:
        yield
    except SystemExit as end:
        code = end.code
        raise
