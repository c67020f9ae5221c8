"""Start an experiment on a cluster that is up: ship the data, and hand the rest to the API server."""

import base64
import json
import tempfile
import threading
from pathlib import Path
from typing import Any

from orchestrator.compiler.build import Checked
from orchestrator.compiler.files import File
from orchestrator.compiler.release import CERTIFICATE
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer, device_with_run
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, on_each
from orchestrator.fleet.plan import Plan, changed_parts
from orchestrator.fleet.readiness import await_ready
from orchestrator.fleet.transfer import send
from orchestrator.formats.filenames import document_file
from orchestrator.storage import short_hash
from orchestrator.wording import some

READY_SECONDS = 20
_BUSY = "a run is in progress on this cluster. Follow it with `deploy run --attach`, where Ctrl-C stops it."


def start_run(
    name: str, checked: Checked, plan: Plan, fleet: Fleet, api: ApiServer, about: dict[str, Any], events: Events
) -> None:
    if device_with_run(fleet):
        raise DeployError(_BUSY)
    fleet.require_all("nothing was run")
    _require_current(plan, fleet)
    await_ready(plan, fleet, READY_SECONDS, fresh=[])
    request = _ship_data(checked, plan, fleet, events)
    request |= {each: json.loads(plan.files[document_file(each, plan.topology.name)]) for each in ("dc", "conn", "exp")}
    files = plan.files | {"spec.yaml": checked.cluster.document.text}
    files |= {name: b"".join(file.chunks()) for name, file in checked.companions().items()}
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
    from orchestrator.datasets.statistics import Statistics

    experiment, dataset = checked.experiment, checked.dataset
    assert experiment and dataset
    data = experiment.data
    prepared = PreparedData(dataset, data, experiment.seed)
    names: dict[str, str] = {}
    wanted: dict[str, dict[str, tuple[int, int, bool]]] = {}
    for phase in experiment.phases:
        for stream in phase.streams:
            rows = stream.start, stream.stop, data.shuffle and phase.trains
            name = short_hash([dataset.name, experiment.seed, bool(data.holdout), rows])
            names[f"{phase.name}/{stream.source}"] = name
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
    trained = [(each.start, each.stop) for phase in experiment.phases if phase.trains for each in phase.streams]
    if not trained:
        return {"pieces": names, "fits": {}}
    statistics, workers = Statistics(prepared.union(trained), data), plan.topology.workers()
    streamed = {workers[name].model for phase in experiment.phases for each in phase.streams for name in each.workers}
    return {"pieces": names, "fits": {model.name: statistics.fit(model) for model in streamed}}
