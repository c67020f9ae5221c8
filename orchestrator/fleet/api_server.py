"""The operator's end of the API server's control socket."""

import contextlib

from orchestrator.agent import runs
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import DeployError
from orchestrator.fleet.fleet import Fleet, observe


class ApiServer:
    def __init__(self, fleet: Fleet) -> None:
        hosts = [name for name, seen in fleet.observations.items() if API_SERVER in seen.entities]
        if not hosts:
            fleet.require_all("the API server was not found")
            raise DeployError("the cluster is not up. Run `deploy up` first, or `deploy up --run`.", "not_up")
        self.device = hosts[0]
        self.connection = fleet.connections[self.device]

    def call(self, operation: str, **arguments: object) -> object:
        return self.connection.call(runs.call, entity=API_SERVER, question={"operation": operation, **arguments})


def device_with_run(fleet: Fleet) -> str | None:
    """A device on which a run or a job is in progress."""
    places = {name: (each, fleet.observations[name]) for name, each in fleet.connections.items()}
    with contextlib.suppress(DeployError):  # a run does not outlast its API server
        home = fleet.target.cluster.entities[API_SERVER].device
        if home in fleet.everyone and home not in fleet.hosts:  # --only has left it out
            connection = fleet.connect(fleet.everyone[home])
            places[home] = connection, observe(connection)
        for device, (connection, seen) in places.items():
            if any(each["state"] == "running" for each in seen.entities.values()):
                return device
            entity = seen.entities.get(API_SERVER)
            if entity and entity["state"] in ("ready", "waiting") and "runtime" in entity["configuration"]:
                latest = connection.call(runs.call, entity=API_SERVER, question={"operation": "latest"})
                return device if isinstance(latest, dict) and latest["running"] else None
    return None


def require_no_run(fleet: Fleet) -> None:
    if device := device_with_run(fleet):
        raise DeployError(
            f"a run is in progress on {device}, so nothing was changed. Wait for it, stop it with `deploy cancel`, "
            "follow it with `deploy run --attach`, or pass --force.",
            "run_in_progress",
        )
