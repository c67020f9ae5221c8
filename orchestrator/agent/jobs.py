"""A job is an entity that runs once. It has the name of its device."""

from __future__ import annotations

import os

from . import downloads, lifecycle
from .logs import tail
from .records import UNIT, RecordFile
from .slot import remove_file
from .status import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from orchestrator.protocol.agent_calls import JobProgress, LogCursor, UnitRecord

    from .downloads import Listing
    from .request import Request

    class Uncollected(TypedDict):
        about: dict[str, object]  # the first fields of the run's record, which the agent only keeps


WORK_FOLDER = "work"  # in the job's own folder. What a run writes there comes home with it.
UNCOLLECTED_FILE = "uncollected.json"  # there until an operator has all the output
_BEGAN = "began"  # an empty file, whose time is by the same clock as those of the job's files
_ALL_LINES = 1 << 21
_UNCOLLECTED: RecordFile[Uncollected] = RecordFile(UNCOLLECTED_FILE)


def start(request: Request, unit: UnitRecord, about: dict[str, object]) -> None:
    """Its log starts empty, so that whoever follows it sees this run alone."""
    folder = request.slot.entity(unit["name"])
    for name in ("log", "log.1", _BEGAN):
        remove_file(os.path.join(folder, name))
    os.makedirs(os.path.join(folder, WORK_FOLDER), exist_ok=True)
    open(os.path.join(folder, _BEGAN), "x").close()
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


def outputs(request: Request, code_folder: str) -> Listing:
    """The files that the latest run has written, without the copies of the release's `code_folder`."""
    folder = _folder(request)
    found = downloads.walk(request, os.path.join(folder, WORK_FOLDER), "")
    began = _status(os.path.join(folder, _BEGAN))  # a job that an earlier deploy started has none
    unit = UNIT.read(folder)
    release = request.slot.path("current")
    if unit and unit["release"]:  # an `up` may have switched to another since
        release = request.slot.path("releases", unit["release"])
    written = []
    for file in found["files"]:
        source = _status(os.path.join(release, code_folder, file["name"]))
        is_code = source is not None and (source.st_size, source.st_mtime_ns) == (file["size"], file["modified"])
        is_older = began is not None and file["changed"] < began.st_ctime_ns
        if not (is_code or is_older or "__pycache__" in file["name"].split("/")):
            written.append(file)
    return {**found, "files": written, "folders": []}


def _status(path: str) -> os.stat_result | None:
    return os.stat(path) if os.path.exists(path) else None


def _folder(request: Request) -> str:
    return request.slot.entity(request.slot.device)
