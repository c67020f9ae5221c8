"""Stop what `up` started, on every device that can be reached."""

from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt


@dataclass
class Teardown:
    stopped: dict[str, list[str]] = field(default_factory=dict)  # the entities on each device
    purged: bool = False  # whether any files were there to remove


def tear_down(fleet: Fleet, purge: bool) -> tuple[Teardown, dict[str, str]]:
    """Also returns the devices of the spec on which entities may still run."""
    places: dict[Connection, list[str]] = defaultdict(list)
    claimed = {*fleet.everyone, *fleet.target.cluster.left_out, *(stray.device for stray in fleet.strays)}
    for device, connection in fleet.connections.items():
        # Earlier device names on the same machine have files too.
        earlier = [name for name in fleet.observations[device].siblings if name not in claimed and not fleet.only]
        places[connection] += [device, *earlier]
        claimed.update(earlier)
    for stray in fleet.strays:
        places[stray.connection].append(stray.device)
    outcome = Teardown()

    def clear(connection: Connection) -> None:
        for device in places[connection]:
            chosen = fleet.only[device] if fleet.only else None
            if names := connection.request("units.stop", on_device=device, names=chosen and sorted(chosen)):
                outcome.stopped.setdefault(device, []).extend(names)
            if purge and connection.request("purge.purge", on_device=device):
                outcome.purged = True

    failures = attempt(places, clear)[1]
    outcome.stopped = dict(sorted(outcome.stopped.items()))
    return outcome, fleet.unreachable | {connection.device: cause for connection, cause in failures.items()}
