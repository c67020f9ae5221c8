"""Stop what `up` started, on every device that can be reached."""

from collections import defaultdict

from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt


def tear_down(fleet: Fleet, purge: bool) -> tuple[dict[str, list[str]], dict[str, str]]:
    """Returns the entities stopped on each device, and the devices on which some may still run."""
    places: dict[Connection, list[str]] = defaultdict(list)
    for device, connection in fleet.connections.items():
        places[connection].append(device)
    for stray in fleet.strays:
        places[stray.connection].append(stray.device)

    def clear(connection: Connection) -> dict[str, list[str]]:
        stopped = {
            device: connection.request("units.stop", on_device=device, names=None) for device in places[connection]
        }
        for device in places[connection] if purge else ():
            connection.request("purge.purge", on_device=device)
        return stopped

    results, failures = attempt(places, clear)
    stopped: dict[str, list[str]] = {}
    for result in results.values():
        for device, names in result.items():
            stopped.setdefault(device, []).extend(names)
    retired = {f"{host.device} (once at {host.ssh})": cause for host, cause in fleet.unreachable_retired.items()}
    return stopped, fleet.unreachable | retired | {connection.device: cause for connection, cause in failures.items()}
