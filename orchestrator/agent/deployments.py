"""A change to what a device runs. Unless the operator confirms it, the device goes back to what it ran before.

A deployment is a release, the units that run, and the playbook's last step. history.json has the one before.
"""

from __future__ import annotations

import os

from . import environments, releases, units
from .slot import HISTORY, read_record, write_record
from .status import JOB, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .serve import Request
    from .slot import Slot

unconfirmed: dict[str, tuple[Slot, dict[str, Any]]] = {}


def current(slot: Slot) -> dict[str, Any]:
    records = (read_record(slot.path("entities", name, "unit.json")) for name in slot.entity_names())
    running = {unit["name"]: {**unit, "token": ""} for unit in records if unit and unit["kind"] != JOB}
    return {"release": releases.current(slot), "units": running, "step": read_record(slot.path("step.json")).get("job")}


def history(request: Request) -> dict[str, Any]:
    return {"current": current(request.slot), "previous": read_record(request.slot.path(HISTORY)).get("previous")}


def begin(request: Request, stop: list[str], may_revert: bool) -> None:
    if may_revert and request.slot.root not in unconfirmed:
        unconfirmed[request.slot.root] = request.slot, current(request.slot)
    if stop:
        units.stop(request, stop)


def commit(request: Request, release: str | None, start: list[dict[str, Any]], may_revert: bool) -> None:
    begin(request, [], may_revert)
    units.apply(request, release, start)


def confirm(request: Request, number: int | None, entities: list[str] | None, prunes_environments: bool) -> None:
    """`number` orders the deployments of the cluster, which has `entities` in all. A mere repair has none."""
    slot = request.slot
    before = unconfirmed.pop(slot.root, (slot, None))[1]
    if number and os.path.isdir(slot.root):
        earlier = read_record(slot.path(HISTORY)).get("entities", [])
        previous = before and {**before, "entities": earlier}
        write_record(slot.path(HISTORY), {"number": number, "entities": entities or earlier, "previous": previous})
    freed = releases.prune(slot)
    if freed and prunes_environments:
        environments.remove_unused(request, freed)


def revert(request: Request) -> dict[str, Any]:
    """Returns what runs now."""
    slot = request.slot
    if before := unconfirmed.pop(slot.root, (slot, None))[1]:
        now, wanted = current(slot)["units"], before["units"]
        kept = {name for name in now if now[name] == wanted.get(name) and _is_supervised(slot, name)}
        units.stop(request, sorted(set(now) - kept))
        releases.switch(slot, before["release"])
        releases.prune(slot, also_kept=before)  # first, in case it was the disk that failed
        units.apply(request, None, [unit for name, unit in wanted.items() if name not in kept])
    return current(slot)


def _is_supervised(slot: Slot, name: str) -> bool:
    return (describe(slot, name) or {}).get("state") != "dead"
