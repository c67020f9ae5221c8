"""A change to what a device runs. Unless the operator confirms it, the device goes back to what it ran before.

A deployment is a release, the units of the entities that run, and the playbook's last step. history.json has the one
before, and undo.json the one to go back to while a change is not confirmed.
"""

from __future__ import annotations

import os

from . import environments, lifecycle, releases
from .records import HISTORY, LAST_STEP, UNDO, UNIT
from .status import JOB, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import Deployment, DeploymentHistory, DeploymentScope, UnitRecord

    from .request import Request
    from .slot import Slot

unconfirmed: dict[str, Slot] = {}  # by the slot's folder


def current(slot: Slot) -> Deployment:
    units: dict[str, UnitRecord] = {}
    for name in slot.entity_names():
        unit = UNIT.read(slot.entity(name))
        if unit and unit["kind"] != JOB:
            units[name] = {**unit, "token": ""}  # each start has a new one, so it must not count as a difference
    step = LAST_STEP.read(slot.root) or {}
    return {"release": releases.current(slot), "units": units, "step": step.get("job")}


def history(request: Request) -> DeploymentHistory:
    slot = request.slot
    previous = releases.previous_deployment(slot)
    damaged: set[str] = set()
    if previous:
        for release in releases.used_by(previous):
            damaged.update(releases.damaged_files(slot.path("releases", release)))
    return {"current": current(slot), "previous": previous, "damaged": sorted(damaged)}


def begin(request: Request, stop: list[str], may_revert: bool) -> None:
    slot = request.slot
    if may_revert:
        os.makedirs(slot.root, exist_ok=True)
        undo = UNDO.read(slot.root) or {"before": current(slot), "stopped": []}
        undo["stopped"] += stop
        UNDO.write(slot.root, undo)
        unconfirmed[slot.root] = slot
    if stop:
        lifecycle.stop(request, stop)


def commit(request: Request, release: str | None, start: list[UnitRecord], may_revert: bool) -> None:
    begin(request, stop=[], may_revert=may_revert)
    lifecycle.start(request, start, release)


def confirm(
    request: Request, number: int | None, about: DeploymentScope, *, has_previous: bool, prunes_environments: bool
) -> None:
    """`number` orders the deployments of the cluster. A mere repair has none.

    `has_previous` says whether what ran before is something that `rollback` can go back to.
    """
    slot = request.slot
    if number and os.path.isdir(slot.root):
        _add_to_history(slot, number, about, has_previous)
    keep(request)
    freed = releases.prune(slot)
    if freed and prunes_environments:
        environments.remove_unused(request, freed)


def keep(request: Request) -> None:
    """What runs now stays, even if the operator is lost."""
    UNDO.remove(request.slot.root)
    unconfirmed.pop(request.slot.root, None)


def _add_to_history(slot: Slot, number: int, scope: DeploymentScope, has_previous: bool) -> None:
    earlier = HISTORY.read(slot.root) or {}
    previous: Deployment | None = None
    if has_previous and (undo := UNDO.read(slot.root)):
        previous = {**undo["before"], "entities": earlier.get("entities", [])}
    HISTORY.write(slot.root, {"up_since": number, **earlier, **scope, "number": number, "previous": previous})


def revert(request: Request) -> Deployment:
    """Returns what runs now."""
    slot = request.slot
    if undo := UNDO.read(slot.root):
        failed = current(slot)
        wanted = undo["before"]["units"]
        unchanged = [name for name, unit in failed["units"].items() if unit == wanted.get(name)]
        kept = {name for name in unchanged if name not in undo["stopped"] and _is_supervised(slot, name)}
        lifecycle.stop(request, sorted(set(failed["units"]) - kept))
        releases.switch(slot, undo["before"]["release"])
        lifecycle.start(request, [unit for name, unit in wanted.items() if name not in kept])
        UNDO.remove(slot.root)
        releases.prune(slot, also_kept=failed)  # the next try will need its packages
    unconfirmed.pop(slot.root, None)
    return current(slot)


def _is_supervised(slot: Slot, name: str) -> bool:
    report = describe(slot, name)
    return report is None or report["state"] != "dead"
