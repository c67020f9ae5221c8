"""Go back to what ran before the last change. The devices hold all that it takes."""

from orchestrator.agent import deployments
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.switchover import STEP_SECONDS, Move, Switchover
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, on_each
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.plan.plan import BROKEN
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
    wanted = {name: previous.get(name, each["current"]) for name, each in histories.items()}
    placed = {name for each in wanted.values() for name in each["units"]}
    if lacking := sorted({name for each in previous.values() for name in each["entities"]} - placed):
        raise DeployError(
            f"the previous release had {some(lacking)} on a device that has left the spec or is left out, so nothing "
            "was changed. Run `deploy up` with that device, and the spec as it was.",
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
    changes = []
    for device, move in moves.items():
        running = fleet.observations[device].entities
        changes += [Change(device, None, "switch", "the previous release")] if move.release else []
        changes += [Change(device, name, "stop", "it did not run before") for name in move.stop]
        for name in (unit["name"] for unit in move.start):
            changes.append(Change(device, name, "restart" if name in running else "start", "as it ran before"))
    return changes


def _move(now: Deployment, wanted: Deployment, running: dict[str, EntityReport]) -> Move:
    units = wanted["units"]
    return Move(
        release=wanted["release"] if wanted["release"] != now["release"] else None,
        stop=[name for name in now["units"] if name not in units],
        start=[x for name, x in units.items() if x != now["units"].get(name) or running[name]["state"] in BROKEN],
        links={name: unit["links"] for name, unit in units.items()},
        step=wanted["step"],
    )
