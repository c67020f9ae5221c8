"""A job is a unit that runs once. It has the name of its device."""

from __future__ import annotations

import os

from . import units
from .logs import tail
from .slot import read_record, remove_file, write_record
from .status import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .request import Request

_ALL_LINES = 1 << 21
_UNCOLLECTED = "uncollected.json"  # there until an operator has the job's whole output


def start(request: Request, unit: dict[str, Any], about: dict[str, Any]) -> None:
    """Its log starts empty, so that whoever follows it sees this run alone."""
    for name in ("log", "log.1"):
        if os.path.exists(path := request.slot.path("entities", unit["name"], name)):
            os.unlink(path)
    units.apply(request, None, [unit])
    write_record(request.slot.path("entities", unit["name"], _UNCOLLECTED), {"about": about})


def uncollected(request: Request) -> dict[str, Any] | None:
    return read_record(request.slot.path("entities", request.slot.device, _UNCOLLECTED)).get("about")


def mark_collected(request: Request) -> None:
    remove_file(request.slot.path("entities", request.slot.device, _UNCOLLECTED))


def look(request: Request, cursor: list[Any] | None) -> dict[str, Any]:
    name = request.slot.device
    state = describe(request.slot, name) or {"state": "stopped", "detail": "another command stopped it"}
    lines, cursor = tail(request.slot.path("entities", name), _ALL_LINES, cursor)
    return {"state": state["state"], "detail": state["detail"], "lines": lines, "cursor": cursor}
