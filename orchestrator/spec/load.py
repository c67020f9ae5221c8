"""Read a spec and its devices file into a cluster, collecting mistakes instead of stopping at the first."""

from pathlib import Path

from orchestrator.errors import SpecError
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import Document
from orchestrator.spec.overrides import report_overlaid_settings
from orchestrator.spec.playbook import load_playbook
from orchestrator.spec.resolve.code import find_code
from orchestrator.spec.resolve.devices import Devices, DevicesDocument
from orchestrator.spec.resolve.entities import Entities
from orchestrator.spec.resolve.network import check_paths, check_ports
from orchestrator.spec.resolve.phases import resolve_phases
from orchestrator.spec.schema.cluster import DevicesFile, Spec
from orchestrator.spec.validation import validate

_STAND_INS = {"name": "unnamed", "devices": {"device": {}}}


def load_cluster(path: Path, devices_file: Path | None = None) -> Cluster:
    return resolve_cluster(Document(path), devices_file)


def resolve_cluster(document: Document, devices_file: Path | None) -> Cluster:
    spec = validate(document, Spec, _STAND_INS)
    overlay = _load_overlay(devices_file, document, spec) if devices_file else None
    if overlay:
        report_overlaid_settings(document, overlay.document)
    devices = Devices(DevicesDocument(document, spec), overlay)
    entities = Entities(document, spec, devices)
    playbook = load_playbook(document, spec.playbook, {entity.kind for entity in entities.entities.values()})
    cluster = Cluster(
        document=document,
        overlay=overlay.document if overlay else None,
        name=spec.name,
        devices=devices.devices,
        ssh_config=devices.ssh_config,
        entities=entities.entities,
        origins=entities.origins,
        models=entities.models,
        written_models=entities.written_models,
        code=find_code(document, spec, entities.models, playbook),
        is_trusted=spec.network == "trusted",
        playbook=playbook,
        autostart=spec.autostart,
        experiment=spec.experiment,
        phases=resolve_phases(document, spec.experiment, entities) if spec.experiment else (),
    )
    check_ports(cluster)
    if entities.has_all_links:  # or a path may be missing only because of a mistake already reported
        check_paths(cluster)
    return cluster


def _load_overlay(path: Path, spec_document: Document, spec: Spec) -> DevicesDocument:
    from orchestrator.spec.inventory.overlay import read_overlay  # only --devices needs it

    try:
        document = read_overlay(path, spec.devices)
        spec_document.notes += document.notes
        return DevicesDocument(document, validate(document, DevicesFile))
    except SpecError as error:
        raise SpecError(spec_document.problems + error.problems) from None
