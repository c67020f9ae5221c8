"""What the API server is handed to start an experiment."""

import json
import platform
from collections.abc import Mapping
from importlib import metadata

from orchestrator.compiler.build import Checked
from orchestrator.compiler.data.personal_weights import with_personal
from orchestrator.compiler.output.files import File
from orchestrator.compiler.privacy.check import holdings_by_group
from orchestrator.compiler.release.release import Release
from orchestrator.domain.codec import to_json
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer, device_with_run
from orchestrator.fleet.fleet import Fleet
from orchestrator.protocol.filenames import DEVICES_FILE, SPEC_FILE, document_file
from orchestrator.protocol.record import DeviceVersions, RunAbout, Versions
from orchestrator.protocol.record_json import part_to_json
from orchestrator.protocol.run_request import RunRequest
from orchestrator.results.resume import Start
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.preparation import Preparation
from orchestrator.spec.redaction import redact

_BUSY = "a run is in progress on this cluster. Follow it with `deploy run --attach`, or stop it with `deploy cancel`."


def require_not_busy(fleet: Fleet) -> None:
    if device_with_run(fleet):
        raise DeployError(_BUSY, "run_in_progress")


def ship_run(
    checked: Checked,
    documents: Mapping[str, bytes],
    start: Start,
    preparation: Preparation,
    device_data: DeviceData,
    fleet: Fleet,
    events: Events,
) -> RunRequest:
    """Send the devices their data. Returns the request for the main server."""
    from orchestrator.runs.shipping import Shipment  # NumPy is slow to import

    assert checked.experiment
    shipment = Shipment(checked, device_data, fleet, events)
    weights = shipment.add_files({team: with_personal(path) for team, path in start.weights.items()})
    checkpoints = shipment.add_files(start.checkpoints)
    histories = shipment.add_files(start.histories)
    failures = shipment.ship()
    preparation.go_without(failures, "the data did not reach every source, so nothing was run")
    device_data.answers.save()

    def document(prefix: str) -> object:
        return json.loads(documents[document_file(prefix, checked.cluster.name)])

    return RunRequest(
        dc=document("dc"),
        conn=document("conn"),
        exp=document("exp"),
        pieces=shipment.piece_names,
        fits=shipment.fits(),
        weights=weights,
        checkpoints=checkpoints,
        histories=histories,
        earlier=start.earlier,
        holdings=holdings_by_group(checked.cluster, checked.experiment, checked.initial_weights),
    )


def run_inputs(checked: Checked, documents: Mapping[str, bytes], start: Start) -> dict[str, File]:
    """What the run's folder starts with, in whichever checkout collects it."""
    from orchestrator.runs.partition_files import partition_files  # NumPy is slow to import

    cluster = checked.cluster
    texts = {**documents, SPEC_FILE: redact(cluster.document.text).text}
    if cluster.overlay:
        texts[DEVICES_FILE] = cluster.overlay.text
    inherited = {name: File.of(path) for name, path in start.inherited.items()}
    written = {name: File.of(text) for name, text in texts.items()}
    return written | checked.companions() | partition_files(checked) | inherited


def versions(releases: Mapping[str, Release]) -> Versions:
    """The operator's, and for each kind of device its platform and packages."""
    kinds: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name, release in releases.items():
        if environments := list(release.environments.values()):
            layers = sorted(environments, key=lambda each: len(each.beside))  # The user's packages go in front.
            by_name = {pin.partition("==")[0]: pin for each in layers for pin in each.requirements}
            pins = tuple(sorted(by_name.values()))
            kinds.setdefault((str(environments[0].platform), pins), []).append(name)
    devices = [
        DeviceVersions(names, system, packages=dict(pin.split("==") for pin in pins))
        for (system, pins), names in kinds.items()
    ]
    own = {name: metadata.version(name) for name in ("numpy", "polars")}
    return Versions(operator={"python": platform.python_version(), **own}, devices=devices)


def start_run(checked: Checked, api: ApiServer, number: int, request: RunRequest, about: RunAbout) -> None:
    env_names = [*checked.cluster.code.env, *checked.cluster.code.secrets]
    if not api.call("start", number=number, request=to_json(request), about=part_to_json(about), env_names=env_names):
        raise DeployError(_BUSY, "run_in_progress")
