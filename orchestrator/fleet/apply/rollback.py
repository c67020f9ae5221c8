"""Go back to what ran before the last change. The devices hold all that it takes."""

from collections.abc import Iterator

from orchestrator.agent import deployments
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.switchover import STEP_SECONDS, Move, Switchover, links_of
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, on_each
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.plan.plan import is_broken
from orchestrator.protocol.agent_calls import Deployment, EntityReport
from orchestrator.wording import some


def roll_back(fleet: Fleet, timeout: float, events: Events) -> list[Change]:
    fleet.require_all("nothing was changed")
    histories = on_each(
        fleet.connections, lambda name: fleet.connections[name].call(deployments.history), "nothing was changed"
    )
    latest = max((seen.deployment or 0 for seen in fleet.observations.values()), default=0)
    previous = {
        name: each["previous"]
        for name, each in histories.items()
        if each["previous"] and fleet.observations[name].deployment == latest
    }
    if not previous:
        raise DeployError(
            "no release came before this one since the cluster was last down. See `deploy plan`.", "no_previous_release"
        )
    changed = [name for name, seen in fleet.observations.items() if seen.deployment == latest]
    if moved := [name for name in changed if name not in previous]:
        raise DeployError(
            f"{some(moved)} has moved, or has been down, since the previous release, so nothing was changed. Run "
            "`deploy up` with the spec as it was.",
            "no_previous_release",
        )
    wanted = {name: previous.get(name, each["current"]) for name, each in histories.items()}
    placed = {name for each in wanted.values() for name in each["units"]}
    if lacking := sorted({name for each in previous.values() for name in each["entities"]} - placed):
        raise DeployError(
            f"the previous release had {some(lacking)} on a device that has left the spec, has moved or is left out, "
            "so nothing was changed. Run `deploy up` with that device, and the spec as it was.",
            "no_previous_release",
        )
    if damaged := [(name, some(histories[name]["damaged"])) for name in previous if histories[name]["damaged"]]:
        raise DeviceErrors(
            "files of the previous release were edited. Run `deploy up` with the spec as it was",
            damaged,
            "damaged_file",
        )
    moves = {
        name: _move(each["current"], wanted[name], fleet.observations[name].entities)
        for name, each in histories.items()
    }
    Switchover(fleet, moves, timeout, STEP_SECONDS, events).perform([], rolls_back=True)
    return [
        change for name, move in moves.items() for change in _changes(name, move, fleet.observations[name].entities)
    ]


def _move(now: Deployment, wanted: Deployment, running: dict[str, EntityReport]) -> Move:
    start = []
    for name, unit in wanted["units"].items():
        if unit != now["units"].get(name) or is_broken(running[name]):
            start.append(unit)
    return Move(
        release=wanted["release"] if wanted["release"] != now["release"] else None,
        stop=[name for name in now["units"] if name not in wanted["units"]],
        start=start,
        links=links_of(wanted),
        step=wanted["step"],
    )


def _changes(device: str, move: Move, running: dict[str, EntityReport]) -> Iterator[Change]:
    if move.release:
        yield Change(device, None, "switch", "the previous release")
    for name in move.stop:
        yield Change(device, name, "stop", "it did not run before")
    for unit in move.start:
        action = "restart" if unit["name"] in running else "start"
        yield Change(device, unit["name"], action, "as it ran before")
