"""The agent's end of the channel. A request or reply is one line of JSON, then as many raw bytes as its `size` says.

Each end gives up on the other only after a silence, however long a call takes. The operator sends empty lines, and the
agent sends beats: while a request arrives, and from a thread of its own while it works.
"""

from __future__ import annotations

import _thread
import io
import json
import os
import select
import signal
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import IO

    from .slot import Slot

MARK = b"\n\x02deploy "  # starts every reply, which tells it from whatever a login script prints
CHUNK = 1 << 20
LINE_PIECE = 1 << 14
BEAT_SECONDS = 0.5
STALL_SECONDS = 600  # Work that makes no progress for so long is stuck, as on a disk that has failed.
_INPUT, _OUTPUT = 0, 1


class Request:
    """What every call gets first: the place it acts on, the bytes sent with it, and a way to show progress."""

    def __init__(self, slot: Slot, size: int = 0, is_heard: bool = True) -> None:
        self.slot = slot
        self.unread = size
        self.is_abandoned = False
        self.progressed = self._touched = time.monotonic()
        self.awaited_lock: IO[str] | None = None  # Those who wait for it see progress by its modification time.
        if is_heard:
            _channel.begin(self)

    def chunks(self, size: int) -> Iterator[bytes]:
        stdin = sys.stdin.buffer
        assert isinstance(stdin, io.BufferedReader)
        while size:
            chunk = _channel.receive(stdin.read1, min(size, CHUNK))
            size -= len(chunk)
            self.unread -= len(chunk)
            self.tick()
            _channel.acknowledge()
            yield chunk

    def tick(self) -> None:
        """Long calls use this after each part of their work. It raises EOFError once the operator is gone."""
        if self.is_abandoned:
            raise EOFError
        self.progressed = time.monotonic()
        if self.awaited_lock and not self.awaited_lock.closed and self.progressed - self._touched > BEAT_SECONDS:
            self._touched = self.progressed
            os.utime(self.awaited_lock.fileno())

    def pause(self, seconds: float) -> None:
        self.tick()
        time.sleep(seconds)


class _Channel:
    def __init__(self) -> None:
        self.lease_seconds = 0
        self._request: Request | None = None  # the one that has no reply yet
        self._turn = _thread.allocate_lock()  # one thread at a time uses the input and the output
        self._heard = self._spoken = time.monotonic()

    def begin(self, request: Request) -> None:
        self._spoken = time.monotonic()
        self._request = request

    def receive(self, read: Callable[[int], bytes], size: int) -> bytes:
        """No beat is sent during this wait, so the operator finds out if its bytes do not arrive."""
        with self._turn:
            signal.alarm(self.lease_seconds)
            content = read(size)
            signal.alarm(0)
            self._heard = time.monotonic()
        if not content:
            raise EOFError
        return content

    def acknowledge(self) -> None:
        """The operator cannot see its bytes arrive, since SSH holds megabytes of them on the way."""
        with self._turn:
            self._beat_if_due()

    def reply(self, content: bytes) -> None:
        with self._turn:
            request, self._request = self._request, None
            if request and request.is_abandoned:
                raise EOFError
            rest = memoryview(content)
            os.set_blocking(_OUTPUT, False)
            while rest:
                _, has_room, _ = select.select([_INPUT] if request else [], [_OUTPUT], [], BEAT_SECONDS)
                if request:  # The next request comes only after the last byte of this reply.
                    self._listen()
                if has_room:
                    rest = rest[os.write(_OUTPUT, rest) :]
            os.set_blocking(_OUTPUT, True)

    def beat_forever(self, on_lost: Callable[[], None]) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # They must interrupt the main thread.
        while True:
            time.sleep(BEAT_SECONDS)
            with self._turn:
                if not (request := self._request):
                    continue
                try:
                    if not request.unread:
                        self._listen()
                    self._beat_if_due()
                except (EOFError, OSError):
                    request.is_abandoned = True
                    on_lost()
                    return

    def _listen(self) -> None:
        """For a time in which the operator can send only empty lines. Raises EOFError once it is gone."""
        if select.select([_INPUT], [], [], 0)[0]:
            if not os.read(_INPUT, LINE_PIECE):
                raise EOFError
            self._heard = time.monotonic()
        elif self.lease_seconds and time.monotonic() - self._heard > self.lease_seconds:
            raise EOFError

    def _beat_if_due(self) -> None:
        now = time.monotonic()
        if now - self._spoken >= BEAT_SECONDS:
            self._spoken = now
            stalled = now - self._request.progressed if self._request else 0
            try:
                os.write(_OUTPUT, _encode({"stalled": round(stalled)}))
            except ConnectionError:
                raise EOFError from None


_channel = _Channel()


def greet(on_lost: Callable[[], None]) -> None:
    """Send the first beat. Another thread calls `on_lost` if the operator is lost in the middle of a call."""
    _channel.reply(_encode({"stalled": 0}))
    _thread.start_new_thread(_channel.beat_forever, (on_lost,))


def set_lease(seconds: int) -> None:
    """After this much silence the operator is taken for lost. 0 is never."""
    _channel.lease_seconds = seconds


def read_line() -> bytes:
    """Raises EOFError once the operator is gone."""
    pieces = [_channel.receive(sys.stdin.buffer.readline, LINE_PIECE)]
    while not pieces[-1].endswith(b"\n"):
        _channel.acknowledge()
        pieces.append(_channel.receive(sys.stdin.buffer.readline, LINE_PIECE))
    return b"".join(pieces)


def send(reply: Mapping[str, object], attachment: bytes = b"") -> None:
    _channel.reply(_encode(reply, attachment))


def _encode(reply: Mapping[str, object], attachment: bytes = b"") -> bytes:
    return MARK + json.dumps({**reply, "size": len(attachment)}).encode() + b"\n" + attachment
