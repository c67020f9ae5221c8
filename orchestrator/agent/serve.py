"""The request loop.

A call is any function of this package that takes a `Request` first. Its signature is its declaration: the operator
passes the function itself to `Connection.call`, so mypy checks both sides against it. Arguments and results are JSON,
except that one field of a result may hold bytes, which travel raw after the reply's line.
"""

from __future__ import annotations

import errno
import json
import os
import signal
import sys

from . import locks
from .request import Request, greet, read_line, send
from .slot import Refusal, Slot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Header(TypedDict):
        operation: str  # such as lifecycle.stop
        slot: list[str]  # realm, cluster and device
        positional: list[object]
        named: dict[str, object]
        size: int


_ENDINGS = signal.SIGALRM, signal.SIGHUP, signal.SIGTERM
login_umask = 0o077  # as it was before the agent made its own files private


def ping(request: Request) -> None:
    pass


def serve() -> None:
    global login_umask
    login_umask = os.umask(0o077)
    for number in _ENDINGS:
        signal.signal(number, _on_operator_lost)
    try:
        greet(on_lost=locks.disown)
        while True:
            line = read_line()
            if line.strip():  # an empty one only shows that the operator is there
                _answer(json.loads(line))
    except (EOFError, ConnectionError):
        _leave()
        os._exit(0)  # nothing is left to flush, and a full shutdown only keeps the operator waiting
    except BaseException:
        _leave()
        raise


def _on_operator_lost(*signalled: object) -> None:
    raise EOFError


def _answer(header: Header) -> None:
    request = Request(Slot(*header["slot"]), header["size"])
    reply, attachment = _perform(request, header)
    for _ in request.chunks(request.unread):
        pass
    send(reply, attachment)


def _perform(request: Request, header: Header) -> tuple[dict[str, object], bytes]:
    module, name = header["operation"].split(".")
    function = getattr(__import__(f"{__package__}.{module}", fromlist=[name]), name)
    try:
        result = function(request, *header["positional"], **header["named"])
    except Refusal as refusal:
        return {"error": str(refusal), "code": refusal.code}, b""
    except OSError as error:
        message = f"{error}. Check free space and permissions under {request.slot.home}, then try again."
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        return {"error": message, "code": "disk_full" if is_full else "device_file_error"}, b""
    if isinstance(result, dict):
        for field, value in result.items():
            if isinstance(value, bytes):
                return {"result": {**result, field: None}, "attached_as": field}, value
    return {"result": result}, b""


def _leave() -> None:
    signal.alarm(0)
    for number in _ENDINGS:
        signal.signal(number, lambda *signalled: None)
    locks.disown()
    if deployments := sys.modules.get(f"{__package__}.deployments"):
        for slot in list(deployments.unconfirmed.values()):
            deployments.revert(Request(slot, is_heard=False))
    locks.release()
