"""Refuse keys of an experiment that could do nothing to its files and models."""

from orchestrator.compiler.data.opener import OpenedData
from orchestrator.compiler.data.phase_data import DATA, models_of, place_of
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.forms import idle_keys
from orchestrator.domain import codes
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import KeyPath
from orchestrator.spec.schema.experiment import DataSpec, ExperimentSpec

_NOT_FOR_RAW = ("label", "labels", "columns", "ignore", "classes")


def check_type(cluster: Cluster, spec: ExperimentSpec) -> None:
    if not spec.type or (cluster.playbook and cluster.playbook.spec.stock):  # stock reads it from the flow document
        return
    models = models_of(cluster, list(cluster.phases))
    if codes.contradict(spec.type, [model.type for model in models]):
        cause = f"this is for models of type nn, and {models[0].name} is of type {models[0].type}"
        cluster.document.report(("experiment", "type"), cause, "remove it, or change the model's `type`")


def check_reading_keys(
    cluster: Cluster, spec: ExperimentSpec, opened: dict[KeyPath, OpenedData], validations: dict[str, OpenedData | None]
) -> None:
    """A key may be meant for any of the files that inherit it."""
    written: dict[KeyPath, DataSpec] = {DATA: spec.data}
    files: dict[KeyPath, list[Dataset | None]] = {}
    for phase in cluster.phases:
        own, held = phase.spec.data, phase.spec.validation_data
        place: KeyPath = DATA
        if own and own.says_how_to_read:
            written[place := place_of(phase)] = own
        keys = (stream.source if cluster.entities[stream.source].file else None for stream in phase.streams)
        files.setdefault(place, []).extend(map(opened[place_of(phase)].datasets.get, keys))
        if held and (validation := validations[phase.spec.name]):
            if held.says_how_to_read:
                written[place := (*phase.path, "validation_data")] = held
            files.setdefault(place, []).append(validation.datasets.get(None))
    for place, datasets in files.items():
        data, seen = written[place], [each for each in datasets if each]
        for key in (key for key in _NOT_FOR_RAW if data.raw and getattr(data, key)):
            cause = "under `raw`, the task's parse picks the features and the label"
            cluster.document.report((*place, key), cause, "remove it")
        if len(seen) == len(datasets):  # or only a run can tell, once it has asked the devices
            for key, cause, fix in idle_keys(seen, data.image, bool(data.arrays), data.channels_first):
                cluster.document.report((*place, key), cause, fix)
