"""Run an experiment on a cluster that is up: ship the data, hand the rest to the API server, and follow it."""

import base64
import json
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from orchestrator.compiler.build import Checked
from orchestrator.compiler.files import File
from orchestrator.compiler.release import CERTIFICATE
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, on_each
from orchestrator.fleet.plan import Plan, changed_parts
from orchestrator.fleet.readiness import await_ready
from orchestrator.fleet.transfer import send
from orchestrator.formats.filenames import RUNS_FOLDER, document_file
from orchestrator.formats.topology import API_SERVER
from orchestrator.storage import short_hash
from orchestrator.wording import some

READY_SECONDS = 20
_BUSY = "a run is in progress on this cluster. Follow it with `deploy run --attach`, where Ctrl-C stops it."


class ApiServer:
    """The operator's end of the API server's control socket."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        hosts = [name for name, seen in fleet.observations.items() if API_SERVER in seen.entities]
        if not hosts:
            fleet.require_all("the API server was not found")
            raise DeployError("the cluster is not up. Run `deploy up` first, or `deploy up --run`.")
        self.device = hosts[0]
        self._connection = fleet.connections[self.device]

    def reconnect(self) -> None:
        self._connection = self._fleet.connect(self._fleet.hosts[self.device])

    def call(self, operation: str, **arguments: Any) -> Any:
        return self._connection.request("runs.call", entity=API_SERVER, question={"operation": operation, **arguments})

    def read(self, run: str, name: str) -> Iterator[bytes]:
        path, offset, more = f"{RUNS_FOLDER}/{run}/{name}", 0, True
        while more:
            more = self._connection.request("runs.read_file", entity=API_SERVER, name=path, offset=offset)
            offset += len(self._connection.attachment)
            yield self._connection.attachment


def start_run(
    name: str, checked: Checked, plan: Plan, fleet: Fleet, api: ApiServer, about: dict[str, Any], events: Events
) -> None:
    _require_current(plan, fleet)
    await_ready(plan, fleet, READY_SECONDS, fresh=[])
    if (api.call("latest") or {}).get("running"):
        raise DeployError(_BUSY)
    request = _ship_data(checked, plan, fleet, events)
    request |= {each: json.loads(plan.files[document_file(each, plan.topology.name)]) for each in ("dc", "conn", "exp")}
    files = plan.files | {"spec.yaml": checked.cluster.document.text}
    inputs = {file: base64.b64encode(content).decode() for file, content in files.items()}
    if not api.call("start", run=name, request=request, inputs=inputs, about=about):
        raise DeployError(_BUSY)


def _require_current(plan: Plan, fleet: Fleet) -> None:
    """The entities must be what the spec says. Whose keys they hold does not matter."""
    stale = []
    for device, each in plan.devices.items():
        for name, unit in each.release.units.items():
            running = fleet.observations[device].entities.get(name)
            if running is None:
                stale.append((device, f"{name} is not running"))
            elif parts := [part for part in changed_parts(unit, running) if part != CERTIFICATE]:
                stale.append((device, f"{name} has changed: {some(parts)}"))
    if stale:
        raise DeviceErrors("the cluster is not what the spec says. Run `deploy up` first, or `deploy up --run`", stale)


def _ship_data(checked: Checked, plan: Plan, fleet: Fleet, events: Events) -> dict[str, Any]:
    from orchestrator.datasets.pieces import PreparedData  # NumPy is slow to import

    experiment, dataset = checked.experiment, checked.dataset
    assert experiment and dataset
    prepared, order = PreparedData(dataset, experiment), [experiment.seed, bool(experiment.holdout), experiment.shuffle]
    names: dict[str, str] = {}
    wanted: dict[str, dict[str, tuple[int, int]]] = {}
    for stream in (stream for phase in experiment.phases for stream in phase.streams):
        rows = stream.start, stream.stop
        name = names["{}:{}".format(*rows)] = short_hash([dataset.matrix.name, order, rows])
        wanted.setdefault(plan.topology.entities[stream.source].device, {})[name] = rows
    cutting = threading.Lock()

    def ship(device: str) -> None:
        connection = fleet.connections[device]
        for name in connection.request("runs.keep_data", names=list(wanted[device])):
            # Beside the cache, since the system's temporary folder may be in memory.
            with tempfile.NamedTemporaryFile(dir=dataset.matrix.parent) as scratch:
                with cutting:
                    prepared.write_piece(*wanted[device][name], Path(scratch.name))
                piece = File.of(Path(scratch.name))
                send(connection, events, "data", "runs.put_data", [piece], name=name, digest=piece.sha256)

    on_each(wanted, ship, "the data did not reach every source, so nothing was run")
    return {"pieces": names, "scaling": prepared.scaling()}


def follow_run(name: str, api: ApiServer, events: Events) -> dict[str, Any]:
    """Returns the API server's last report. Ctrl-C stops the run, whose partial results still come back."""
    follower = _Follower(name, api, events)
    try:
        return follower.follow()
    except KeyboardInterrupt:
        events.step("Stopping the run")
        api.reconnect()  # the interrupt left a request half done
        api.call("cancel", run=name)
        return follower.follow()


class _Follower:
    def __init__(self, name: str, api: ApiServer, events: Events) -> None:
        self._name, self._api, self._events = name, api, events
        self._version = self._noticed = 0

    def follow(self) -> dict[str, Any]:
        while True:
            try:
                report: dict[str, Any] = self._api.call("follow", run=self._name, version=self._version, seconds=1)
            except Unreachable as error:
                raise DeployError(
                    f"{self._api.device}: {error}\n  The run may be going on: pick it up with `deploy run --attach`."
                ) from None
            if report is None:
                raise DeployError(f"{API_SERVER} was restarted and lost the run. See `deploy logs -e {API_SERVER}`.")
            self._events.phases(report["phases"])
            for notice in report["notices"][self._noticed :]:
                self._events.warning(notice)
            self._version, self._noticed = report["version"], len(report["notices"])
            if report["result"]:
                return report
