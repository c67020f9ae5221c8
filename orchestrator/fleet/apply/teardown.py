"""Stop what `up` started, on every device that can be reached."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.agent import lifecycle, purge
from orchestrator.errors import Cause
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt

DeviceNames = dict[Connection, list[str]]


@dataclass
class Teardown:
    stopped: dict[str, list[str]] = field(default_factory=dict)  # the entities on each device
    purged: bool = False  # whether any files were there to remove
    collected: list[Path] = field(default_factory=list)  # the folders of runs that nobody had followed to their end


def device_names(fleet: Fleet) -> DeviceNames:
    """For each connection, the device names under which its machine may have files of the cluster."""
    names: DeviceNames = defaultdict(list)
    claimed = {*fleet.everyone, *fleet.target.cluster.left_out, *(stray.device for stray in fleet.strays)}
    for device, connection in fleet.connections.items():
        # Earlier device names on the same machine have files too.
        earlier = [name for name in fleet.observations[device].siblings if name not in claimed and not fleet.only]
        names[connection] += [device, *earlier]
        claimed.update(earlier)
    for stray in fleet.strays:
        names[stray.connection].append(stray.device)
    return dict(names)


def stop_entities(fleet: Fleet, places: DeviceNames) -> tuple[dict[str, list[str]], dict[Connection, Cause]]:
    """Returns the entities that were stopped on each device, and where some may still run."""
    stopped: dict[str, list[str]] = {}

    def stop(connection: Connection) -> None:
        for device in places[connection]:
            chosen = fleet.only[device] if fleet.only else None
            if names := connection.call_as(device, lifecycle.stop, names=None if chosen is None else sorted(chosen)):
                stopped.setdefault(device, []).extend(names)

    _, failures = attempt(places, stop)
    return dict(sorted(stopped.items())), failures


def remove_files(places: DeviceNames, spared: Container[str]) -> tuple[bool, dict[Connection, Cause]]:
    """Returns whether there were any, and where that failed."""

    def remove(connection: Connection) -> list[bool]:
        devices = [device for device in places[connection] if device not in spared]
        return [connection.call_as(device, purge.purge) for device in devices]

    found, failures = attempt(places, remove)
    return any(any(on_machine) for on_machine in found.values()), failures
