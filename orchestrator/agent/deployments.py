"""A change to what a device runs. Unless the operator confirms it, the device goes back to what it ran before.

A deployment is a release, the units that run, and the playbook's last step. history.json has the one before, and
undo.json the one to go back to while a change is not confirmed.
"""

from __future__ import annotations

import os

from . import environments, releases, units
from .slot import HISTORY, UNDO, read_record, remove_file, write_record
from .status import JOB, damaged_files, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .request import Request
    from .slot import Slot

unconfirmed: dict[str, Slot] = {}


def current(slot: Slot) -> dict[str, Any]:
    records = (read_record(slot.path("entities", name, "unit.json")) for name in slot.entity_names())
    running = {unit["name"]: {**unit, "token": ""} for unit in records if unit and unit["kind"] != JOB}
    return {"release": releases.current(slot), "units": running, "step": read_record(slot.path("step.json")).get("job")}


def history(request: Request) -> dict[str, Any]:
    slot, previous = request.slot, read_record(request.slot.path(HISTORY)).get("previous")
    names = releases.used_by(previous) if previous else ()
    damaged = sorted({file for name in names if name for file in damaged_files(slot.path("releases", name))})
    return {"current": current(slot), "previous": previous, "damaged": damaged}


def begin(request: Request, stop: list[str], may_revert: bool) -> None:
    slot = request.slot
    if may_revert:
        os.makedirs(slot.root, exist_ok=True)
        undo = read_record(slot.path(UNDO)) or {"before": current(slot), "stopped": []}
        write_record(slot.path(UNDO), {**undo, "stopped": undo["stopped"] + stop})
        unconfirmed[slot.root] = slot
    if stop:
        units.stop(request, stop)


def commit(request: Request, release: str | None, start: list[dict[str, Any]], may_revert: bool) -> None:
    begin(request, [], may_revert)
    units.apply(request, release, start)


def confirm(request: Request, number: int | None, about: dict[str, Any], prunes_environments: bool) -> None:
    """`number` orders the deployments of the cluster. A mere repair has none."""
    slot = request.slot
    if number and os.path.isdir(slot.root):
        before, earlier = read_record(slot.path(UNDO)).get("before"), read_record(slot.path(HISTORY))
        previous = before and {**before, "entities": earlier.get("entities", [])}
        write_record(
            slot.path(HISTORY), {"up_since": number, **earlier, **about, "number": number, "previous": previous}
        )
    remove_file(slot.path(UNDO))
    unconfirmed.pop(slot.root, None)
    freed = releases.prune(slot)
    if freed and prunes_environments:
        environments.remove_unused(request, freed)


def revert(request: Request) -> dict[str, Any]:
    """Returns what runs now."""
    slot = request.slot
    if undo := read_record(slot.path(UNDO)):
        failed, wanted = current(slot), undo["before"]["units"]
        alike = (name for name, unit in failed["units"].items() if unit == wanted.get(name))
        kept = {name for name in alike if name not in undo["stopped"] and _is_supervised(slot, name)}
        units.stop(request, sorted(set(failed["units"]) - kept))
        releases.switch(slot, undo["before"]["release"])
        units.apply(request, None, [unit for name, unit in wanted.items() if name not in kept])
        remove_file(slot.path(UNDO))
        releases.prune(slot, also_kept=failed)  # whose packages the next try will need
    unconfirmed.pop(slot.root, None)
    return current(slot)


def _is_supervised(slot: Slot, name: str) -> bool:
    return (describe(slot, name) or {}).get("state") != "dead"
