"""Stop what `up` started, on every device that can be reached."""

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.agent import lifecycle, purge
from orchestrator.errors import Cause, DeployError
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt

DeviceNames = dict[Connection, list[str]]


@dataclass
class Teardown:
    stopped: dict[str, list[str]] = field(default_factory=dict)  # the entities on each device
    purged: bool = False  # whether any files were there to remove
    collected: list[Path] = field(default_factory=list)  # the folders of runs that nobody had followed to their end
    files_remain: list[str] = field(default_factory=list)  # after a purge, the places that it did not clear


@dataclass(frozen=True)
class _StopOrder:
    connection: Connection
    device: str
    names: Iterable[str] | None  # None takes the whole device down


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
    for host, connection in fleet.former.items():
        if host.device not in names[connection]:
            names[connection].append(host.device)
    return dict(names)


def stop_entities(fleet: Fleet, places: DeviceNames) -> tuple[dict[str, list[str]], dict[Connection, Cause]]:
    """Returns the entities that were stopped on each device, and where some may still run."""
    stopped: dict[str, list[str]] = {}
    failures: dict[Connection, Cause] = {}

    def stop(orders: list[_StopOrder]) -> None:
        unstopped = {device for connection in failures for device in places[connection]}
        shared = unstopped & {stray.device for stray in fleet.strays if stray.shares_slot}

        def stop_on(connection: Connection) -> None:
            for order in orders:
                if order.connection is connection and order.device not in shared:
                    names = None if order.names is None else sorted(order.names)
                    for name in connection.call_as(order.device, lifecycle.stop, names):
                        if name not in stopped.setdefault(order.device, []):
                            stopped[order.device].append(name)

        failures.update(attempt((each.connection for each in orders if each.connection not in failures), stop_on)[1])

    everywhere = [
        _StopOrder(connection, device, fleet.only[device] if fleet.only else None)
        for connection, devices in places.items()
        for device in devices
    ]
    # Hosts that have the processes come first. Another that shares their home would remove the records that find them.
    stop([_StopOrder(stray.connection, stray.device, stray.entities) for stray in fleet.strays])
    stop([each for each in everywhere if fleet.connections.get(each.device) is each.connection])
    stop([each for each in everywhere if fleet.connections.get(each.device) is not each.connection])
    return dict(sorted(stopped.items())), failures


def remove_files(places: DeviceNames, spared: Container[str]) -> tuple[bool, dict[Connection, Cause]]:
    """Returns whether there were any, and where that failed."""
    failures: dict[Connection, Cause] = {}
    hosts: dict[str, list[Connection]] = defaultdict(list)
    for connection, devices in places.items():
        for device in devices:
            hosts[device].append(connection)

    def remove(device: str) -> bool:
        had_files = False
        for connection in hosts[device]:  # They take turns, since they may share a home.
            try:
                had_files |= connection.call_as(device, purge.purge)
            except DeployError as error:
                failures[connection] = error.cause
        return had_files

    found, _ = attempt((device for device in hosts if device not in spared), remove)
    return any(found.values()), failures
