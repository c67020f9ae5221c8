"""Start an experiment on a cluster that is up: ship the data, and hand the rest to the API server."""

import json
from typing import Any

from orchestrator.compiler.build import Checked
from orchestrator.compiler.files import File
from orchestrator.compiler.release import CERTIFICATE
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer, device_with_run
from orchestrator.fleet.apply.readiness import await_ready
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan.plan import Plan, changed_parts
from orchestrator.protocol.filenames import DEVICES_FILE, SPEC_FILE, access_file, document_file
from orchestrator.results.resume import Start
from orchestrator.spec.redaction import redact
from orchestrator.wording import some

READY_SECONDS = 20
_BUSY = "a run is in progress on this cluster. Follow it with `deploy run --attach`, where Ctrl-C stops it."


def require_ready(plan: Plan, fleet: Fleet) -> None:
    if device_with_run(fleet):
        raise DeployError(_BUSY, "run_in_progress")
    fleet.require_all("nothing was run", offers_without=True)
    _require_current(plan, fleet)
    try:
        await_ready({name: device.links for name, device in plan.devices.items()}, fleet, READY_SECONDS, fresh=[])
    except DeviceErrors as error:
        raise DeviceErrors(
            f"{error.summary}, so nothing was run. Mend it with `deploy up`", error.failures, error.code
        ) from None


def prepare_run(checked: Checked, plan: Plan, start: Start, fleet: Fleet, events: Events) -> dict[str, Any]:
    """Returns the request for the main server."""
    from orchestrator.runs.shipping import Shipment  # NumPy is slow to import

    names = {each: document_file(each, plan.topology.name) for each in ("dc", "conn", "exp")}
    return Shipment(checked, plan, fleet, events).ship(start) | {
        key: json.loads(plan.files[x]) for key, x in names.items()
    }


def run_inputs(checked: Checked, plan: Plan, start: Start) -> dict[str, File]:
    """What the run's folder starts with, in whichever checkout collects it."""
    cluster = checked.cluster
    texts = plan.files | {SPEC_FILE: redact(cluster.document.text).text}
    if cluster.overlay:
        texts[DEVICES_FILE] = cluster.overlay.text
    inherited = {name: File.of(path) for name, path in start.inherited.items()}
    return {name: File.of(text) for name, text in texts.items()} | checked.companions() | inherited


def start_run(checked: Checked, api: ApiServer, number: int, request: dict[str, Any], about: dict[str, Any]) -> None:
    if not api.call("start", number=number, request=request, about=about, env_names=list(checked.cluster.code.env)):
        raise DeployError(_BUSY, "run_in_progress")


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
            elif access_file(name) in each.send and not fleet.target.cluster.left_out:
                stale.append((device, f"{name} admits other devices or workers than the spec has"))
    if stale:
        up = " ".join(["deploy up", *(f"--without {name}" for name in fleet.target.cluster.left_out)])
        raise DeviceErrors(
            f"the cluster is not what the spec says. Run `{up}` first, or `{up} --run`", stale, "out_of_date"
        )
