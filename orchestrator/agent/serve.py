"""The request loop. A request or reply is one line of JSON, followed by as many raw bytes as its `size` says."""

from __future__ import annotations

import importlib
import json
import os
import sys
import time

from .slot import Refusal, Slot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

GREETING = b"\ndeploy-agent-ready\n"
CHUNK = 1 << 20


class Request:
    """What an operation gets: the place it acts on, the bytes sent with it, and a way to show it is alive."""

    def __init__(self, slot: Slot, size: int) -> None:
        self.slot = slot
        self.unread = size
        self.attachment = b""
        self._ticked = time.monotonic()

    def chunks(self, size: int) -> Iterator[bytes]:
        while size:
            chunk = sys.stdin.buffer.read(min(size, CHUNK))
            if not chunk:
                raise EOFError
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


def _send(reply: dict[str, Any], attachment: bytes = b"") -> None:
    sys.stdout.buffer.write(json.dumps({**reply, "size": len(attachment)}).encode() + b"\n" + attachment)
    sys.stdout.buffer.flush()


def _perform(request: Request, operation: str, arguments: dict[str, Any]) -> dict[str, Any]:
    module, function = operation.split(".")
    try:
        return {"result": getattr(importlib.import_module(f"{__package__}.{module}"), function)(request, **arguments)}
    except Refusal as refusal:
        return {"error": str(refusal)}
    except OSError as error:
        return {"error": f"{error}. Check free space and permissions under {request.slot.home}, then try again."}


def serve() -> None:
    os.umask(0o077)
    sys.stdout.buffer.write(GREETING)
    sys.stdout.buffer.flush()
    for line in sys.stdin.buffer:
        message = json.loads(line)
        request = Request(Slot(*message["slot"]), message["size"])
        reply = _perform(request, message["operation"], message["arguments"])
        for _ in request.chunks(request.unread):
            pass
        _send(reply, request.attachment)
    os._exit(0)  # nothing is left to flush, and a full shutdown only keeps the operator waiting
