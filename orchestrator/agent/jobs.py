"""A job is an entity that runs once. It has the name of its device."""

from __future__ import annotations

import os

from . import lifecycle
from .logs import tail
from .records import RecordFile
from .slot import remove_file
from .status import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from orchestrator.protocol.agent_calls import JobProgress, LogCursor, UnitRecord

    from .request import Request

    class Uncollected(TypedDict):
        about: dict[str, object]  # the first fields of the run's record, which the agent only keeps


_ALL_LINES = 1 << 21
_UNCOLLECTED: RecordFile[Uncollected] = RecordFile("uncollected.json")  # there until an operator has all the output


def start(request: Request, unit: UnitRecord, about: dict[str, object]) -> None:
    """Its log starts empty, so that whoever follows it sees this run alone."""
    folder = request.slot.entity(unit["name"])
    for name in ("log", "log.1"):
        remove_file(os.path.join(folder, name))
    lifecycle.start(request, [unit])
    _UNCOLLECTED.write(folder, {"about": about})


def uncollected(request: Request) -> dict[str, object] | None:
    record = _UNCOLLECTED.read(_folder(request))
    return record["about"] if record else None


def mark_collected(request: Request) -> None:
    _UNCOLLECTED.remove(_folder(request))


def look(request: Request, cursor: LogCursor | None) -> JobProgress:
    report = describe(request.slot, request.slot.device)
    output = tail(_folder(request), _ALL_LINES, cursor)  # read after the state, so that an ended job's is whole
    if report is None:
        return {"state": "stopped", "detail": "another command stopped it", **output}
    return {"state": report["state"], "detail": report["detail"], **output}


def _folder(request: Request) -> str:
    return request.slot.entity(request.slot.device)
