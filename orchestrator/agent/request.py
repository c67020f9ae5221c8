"""The agent's end of the channel. A request or reply is one line of JSON, then as many raw bytes as its `size` says."""

from __future__ import annotations

import io
import json
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from .slot import Slot

MARK = b"\n\x02deploy "  # starts every reply, which tells it from whatever a login script prints
CHUNK = 1 << 20
LINE_PIECE = 1 << 16

_lease_seconds = 0


class Request:
    """What every call gets first: the place it acts on, the bytes sent with it, and a way to show it is alive."""

    def __init__(self, slot: Slot, size: int = 0, is_heard: bool = True) -> None:
        self.slot = slot
        self.unread = size
        self._ticked = time.monotonic() if is_heard else float("inf")

    def chunks(self, size: int) -> Iterator[bytes]:
        stdin = sys.stdin.buffer
        assert isinstance(stdin, io.BufferedReader)
        while size:
            chunk = _receive(stdin.read1, min(size, CHUNK))
            size -= len(chunk)
            self.unread -= len(chunk)
            yield chunk

    def tick(self) -> None:
        """Long calls use this, because the operator gives up on a silent device."""
        if time.monotonic() - self._ticked > 1:
            self._ticked = time.monotonic()
            send({"tick": True})

    def pause(self, seconds: float) -> None:
        self.tick()
        time.sleep(seconds)


def set_lease(seconds: int) -> None:
    """After this much silence the operator is taken for lost. 0 is never."""
    global _lease_seconds
    _lease_seconds = seconds


def read_line() -> bytes:
    """Raises EOFError once the operator is gone."""
    # Each piece renews the lease, since a long line can take longer than that on a slow link.
    pieces = [_receive(sys.stdin.buffer.readline, LINE_PIECE)]
    while not pieces[-1].endswith(b"\n"):
        pieces.append(_receive(sys.stdin.buffer.readline, LINE_PIECE))
    return b"".join(pieces)


def send(reply: Mapping[str, object], attachment: bytes = b"") -> None:
    try:
        sys.stdout.buffer.write(MARK + json.dumps({**reply, "size": len(attachment)}).encode() + b"\n" + attachment)
        sys.stdout.buffer.flush()
    except ConnectionError:
        raise EOFError from None


def _receive(read: Callable[[int], bytes], size: int) -> bytes:
    signal.alarm(_lease_seconds)
    content = read(size)
    signal.alarm(0)
    if not content:
        raise EOFError
    return content
