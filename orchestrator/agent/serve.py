"""The request loop. A request or reply is one line of JSON, followed by as many raw bytes as its `size` says."""

from __future__ import annotations

import json
import os
import signal
import sys
import time

from . import locks
from .slot import Refusal, Slot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

MARK = b"\n\x02deploy "  # starts every reply, which tells it from whatever a login script prints
CHUNK = 1 << 20
_ENDINGS = signal.SIGALRM, signal.SIGHUP, signal.SIGTERM


class Request:
    """What an operation gets: the place it acts on, the bytes sent with it, and a way to show it is alive."""

    def __init__(self, slot: Slot, size: int = 0, is_heard: bool = True) -> None:
        self.slot = slot
        self.unread = size
        self.attachment = b""
        self._ticked = time.monotonic() if is_heard else float("inf")

    def chunks(self, size: int) -> Iterator[bytes]:
        while size:
            chunk = _receive(sys.stdin.buffer.read1, min(size, CHUNK))  # type: ignore[union-attr]
            size -= len(chunk)
            self.unread -= len(chunk)
            yield chunk

    def tick(self) -> None:
        """Long operations call this, because the operator gives up on a silent device."""
        if time.monotonic() - self._ticked > 1:
            self._ticked = time.monotonic()
            _send({"tick": True})

    def pause(self, seconds: float) -> None:
        self.tick()
        time.sleep(seconds)


def _lost(*signalled: object) -> None:
    raise EOFError


def _receive(read: Callable[[int], bytes], size: int) -> bytes:
    signal.alarm(locks.lease)
    content = read(size)
    signal.alarm(0)
    if not content:
        _lost()
    return content


def _send(reply: dict[str, Any], attachment: bytes = b"") -> None:
    try:
        sys.stdout.buffer.write(MARK + json.dumps({**reply, "size": len(attachment)}).encode() + b"\n" + attachment)
        sys.stdout.buffer.flush()
    except ConnectionError:
        _lost()


def ping(request: Request) -> None:
    pass


def _perform(request: Request, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
    module, function = operation.split(".")
    try:
        return {
            "result": getattr(__import__(f"{__package__}.{module}", fromlist=[function]), function)(
                request, **arguments
            )
        }
    except Refusal as refusal:
        return {"error": str(refusal)}
    except OSError as error:
        return {"error": f"{error}. Check free space and permissions under {request.slot.home}, then try again."}


def serve() -> None:
    os.umask(0o077)
    for number in _ENDINGS:
        signal.signal(number, _lost)
    try:
        _send({"tick": True})
        while True:
            line = _receive(sys.stdin.buffer.readline, -1)
            if line.strip() and line.endswith(b"\n"):  # an empty one only shows that the operator is there
                _answer(json.loads(line))
    except (EOFError, ConnectionError):
        _leave()
        os._exit(0)  # nothing is left to flush, and a full shutdown only keeps the operator waiting
    except BaseException:
        _leave()
        raise


def _answer(message: dict[str, Any]) -> None:
    request = Request(Slot(*message["slot"]), message["size"])
    reply = _perform(request, message["operation"], message["arguments"])
    for _ in request.chunks(request.unread):
        pass
    _send(reply, request.attachment)


def _leave() -> None:
    signal.alarm(0)
    for number in _ENDINGS:
        signal.signal(number, lambda *signalled: None)
    for lock in locks.held:
        lock.disown()
    if deployments := sys.modules.get(f"{__package__}.deployments"):
        for slot in list(deployments.unconfirmed.values()):
            deployments.revert(Request(slot, is_heard=False))
    locks.release()
