"""The operator's end of the API server's control socket."""

from collections.abc import Iterator
from typing import Any

from orchestrator.errors import DeployError
from orchestrator.fleet.fleet import Fleet
from orchestrator.formats.filenames import RUNS_FOLDER
from orchestrator.formats.topology import API_SERVER


class ApiServer:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        hosts = [name for name, seen in fleet.observations.items() if API_SERVER in seen.entities]
        if not hosts:
            fleet.require_all("the API server was not found")
            raise DeployError("the cluster is not up. Run `deploy up` first, or `deploy up --run`.")
        self.device = hosts[0]
        self.connection = fleet.connections[self.device]

    def reconnect(self) -> None:
        self.connection = self._fleet.connections[self.device] = self._fleet.connect(self._fleet.hosts[self.device])

    def call(self, operation: str, **arguments: Any) -> Any:
        return self.connection.request("runs.call", entity=API_SERVER, question={"operation": operation, **arguments})

    def read(self, run: str, name: str) -> Iterator[bytes]:
        path, offset, more = f"{RUNS_FOLDER}/{run}/{name}", 0, True
        while more:
            more = self.connection.request("runs.read_file", entity=API_SERVER, name=path, offset=offset)
            offset += len(self.connection.attachment)
            yield self.connection.attachment


def device_with_run(fleet: Fleet) -> str | None:
    """The API server's device, if a run is in progress there."""
    for device, seen in fleet.observations.items():
        entity = seen.entities.get(API_SERVER)
        if entity and entity["state"] in ("ready", "waiting") and "runtime" in entity["configuration"]:
            return device if (ApiServer(fleet).call("latest") or {}).get("running") else None
    return None
