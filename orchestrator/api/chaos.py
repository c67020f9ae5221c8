"""Stage a fault on a simulated cluster."""

from orchestrator.agent import faults, lifecycle
from orchestrator.api.containers import docker_target
from orchestrator.api.selection import Selection
from orchestrator.errors import DeployError, UsageError
from orchestrator.fleet.connection import AgentCall, P
from orchestrator.fleet.fleet import Fleet
from orchestrator.spec.document import suggest

ON_ENTITIES = {"kill": "Killed", "freeze": "Froze", "restore": "Restored"}
ON_DEVICES = {"stop": "Stopped", "cut": "Cut off", "restore": "Restored"}


def stage_fault(chosen: Selection, action: str, name: str) -> str:
    cluster = chosen.cluster
    if chosen.target.name == "ssh":
        raise UsageError("chaos refuses real devices. Rehearse with `deploy up --on docker` or `--on local`.")
    if action not in ON_ENTITIES | ON_DEVICES:
        raise UsageError(f"there is no fault '{action}': {suggest(action, ON_ENTITIES | ON_DEVICES, '')}")
    if action in ON_DEVICES and name in cluster.devices:
        _strike_device(chosen, action, name)
        if name not in cluster.entities or action != "restore":
            return f"{ON_DEVICES[action]} the device {name}."
    if action in ON_ENTITIES and name in cluster.entities:
        device = cluster.entities[name].device
        _ask(chosen, device, faults.strike, entity=name, action=action)
        return f"{ON_ENTITIES[action]} {name} on {device}."
    if name in cluster.devices or name in cluster.entities:
        kind, actions = ("a device", ON_DEVICES) if name in cluster.devices else ("an entity", ON_ENTITIES)
        raise UsageError(f"{name} is {kind}, so use one of: {', '.join(actions)}.")
    names: list[str] = []
    if action in ON_ENTITIES:
        names += cluster.entities
    if action in ON_DEVICES:
        names += cluster.devices
    raise UsageError(f"there is nothing named '{name}' to {action}: {suggest(name, names, '')}")


def _strike_device(chosen: Selection, action: str, device: str) -> None:
    if chosen.target.name != "docker":
        raise UsageError(f"only a container can be stopped or cut off. Bring {device} up with --on docker.")
    docker_target(chosen.target).strike(device, action)
    if action == "restore":
        _ask(chosen, device, lifecycle.revive)


def _ask(
    chosen: Selection, device: str, function: AgentCall[P, object], /, *arguments: P.args, **named: P.kwargs
) -> None:
    fleet = Fleet(chosen.target, [], at_next_up=False)  # not surveyed: a frozen entity would hold that up
    try:
        fleet.connect(fleet.hosts[device]).call(function, *arguments, **named)
    except DeployError as error:
        raise DeployError(f"{device}: {error}", error.code) from None
    finally:
        fleet.close()
