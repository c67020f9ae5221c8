"""Resolve the names in an experiment's phases."""

from orchestrator.spec.cluster import PhaseDraft, StreamDraft
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.entities import Entities
from orchestrator.spec.experiment_schema import ExperimentSpec, PhaseSpec


def resolve_phases(document: Document, experiment: ExperimentSpec, entities: Entities) -> tuple[PhaseDraft, ...]:
    phases: list[PhaseDraft] = []
    lines: dict[str, int] = {}
    for path, phase in document.items(("experiment", "phases"), experiment.phases):
        if phase.name in lines:
            cause = f"the phase on line {lines[phase.name]} is also named '{phase.name}'"
            document.report((*path, "name"), cause, "give each phase a name of its own")
        lines.setdefault(phase.name, document.line(path))
        if phase.type == "prediction" and phase.epochs not in (None, 1):
            document.report((*path, "epochs"), "a prediction phase reads its rows once", "remove `epochs`")
        phases.append(PhaseDraft(path, phase.name, phase.type, _streams(document, path, phase, entities)))
    return tuple(phases)


def _streams(document: Document, path: KeyPath, phase: PhaseSpec, entities: Entities) -> tuple[StreamDraft, ...]:
    streams: dict[str, StreamDraft] = {}
    trains = phase.type == "training"
    kinds = ["worker", "group"] + ["group server"] * (not trains)
    for place, stream in document.items((*path, "streams"), phase.streams):
        named = entities.names.expand_all(stream.workers, (*place, "workers"), *kinds)
        workers = tuple(dict.fromkeys(worker for name in named for worker in entities.members.get(name, [name])))
        for source in entities.names.expand(stream.source, (*place, "source"), "source"):
            if source in streams:
                cause = f"{source} already has a stream in this phase, on line {document.line(streams[source].path)}"
                document.report((*place, "source"), cause, "list all its workers in one stream, or add a source")
            epochs = (phase.epochs or entities.entities[source].epochs or 1) if trains else 1
            streams.setdefault(source, StreamDraft(place, source, workers, stream.rows, epochs))
    return tuple(streams.values())
