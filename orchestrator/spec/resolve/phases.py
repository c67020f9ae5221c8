"""Resolve the names, triggers and overrides in an experiment's phases."""

from orchestrator.domain.topology import Entity
from orchestrator.domain.triggers import Controls, Trigger
from orchestrator.spec.cluster import PhaseDraft, StreamDraft
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.resolve.aggregates import check_aggregates
from orchestrator.spec.resolve.entities import Entities
from orchestrator.spec.resolve.groups import check_optimizer
from orchestrator.spec.resolve.participants import check_id_columns, check_participants
from orchestrator.spec.resolve.personal import check_personal_prediction
from orchestrator.spec.resolve.rounds import check_rounds, check_source_epochs
from orchestrator.spec.resolve.training import check_training, resolve_loss, resolve_optimizer
from orchestrator.spec.schema.experiment import TRAINING_KEYS, ExperimentSpec, PhaseSpec
from orchestrator.spec.schema.trigger import TriggerSpec


def resolve_phases(document: Document, experiment: ExperimentSpec, entities: Entities) -> tuple[PhaseDraft, ...]:
    phases: list[PhaseDraft] = []
    lines: dict[str, int] = {}
    problems_before = len(document.problems)
    for path, phase in document.items(("experiment", "phases"), experiment.phases):
        if phase.name.casefold() in lines:
            cause = f"the phase on line {lines[phase.name.casefold()]} is also named '{phase.name}'"
            document.report((*path, "name"), cause, "give each phase a name of its own")
        lines.setdefault(phase.name.casefold(), document.line(path))
        if phase.type == "prediction":
            _check_prediction_keys(document, path, phase)
        else:
            _check_validation_data(document, path, phase)
        draft = PhaseDraft(
            path=path,
            spec=phase,
            streams=_streams(document, path, phase, entities),
            controls=_controls(phase),
            loss=resolve_loss(document, (*path, "loss"), phase.loss) if phase.loss else None,
            optimizer=resolve_optimizer(document, (*path, "optimizer"), phase.optimizer) if phase.optimizer else None,
        )
        _check_workers(document, draft, entities)
        _check_overrides(document, draft, entities)
        if phase.type == "training":
            check_rounds(document, draft, entities)
            check_aggregates(document, draft, entities)
            check_participants(document, draft, entities)
            _check_checkpoint(document, draft)
            _check_stragglers(document, draft, entities)
        else:
            check_personal_prediction(document, draft, entities)
        phases.append(draft)
    check_id_columns(document, phases, entities)
    # A phase or stream with a mistake may be the one that was meant to use a source's epochs.
    if len(document.problems) == problems_before and not document.damaged("experiment", "phases"):
        check_source_epochs(document, phases, entities)
    return tuple(phases)


def _check_prediction_keys(document: Document, path: KeyPath, phase: PhaseSpec) -> None:
    if phase.epochs not in (None, 1):
        document.report((*path, "epochs"), "a prediction phase reads its rows once", "remove `epochs`")
    if not phase.split.is_even:
        document.report((*path, "split"), "this is for training phases", "remove it")
    for key in TRAINING_KEYS:
        if getattr(phase, key):
            document.report((*path, key), "this is for training phases", "remove it")


def _check_validation_data(document: Document, path: KeyPath, phase: PhaseSpec) -> None:
    if not phase.validation_data:
        return
    place = (*path, "validation_data")
    if phase.validation_rows:
        document.report(place, "`validation_rows` already says what to validate on", "keep one of the two")
    for key in sorted(phase.validation_data.model_fields_set & {"holdout", "shuffle"}):
        document.report((*place, key), "validation scores every row of this file, in order", "remove it")


def _check_checkpoint(document: Document, phase: PhaseDraft) -> None:
    """Saving may neither choose by the test rows, nor change the training by setting rows aside."""
    controls = phase.controls
    spec = phase.spec
    if spec.overwrite_checkpoints and not controls.checkpoint:
        document.report(
            (*phase.path, "overwrite_checkpoints"), "the phase has no `checkpoint`", "add one, or remove this"
        )
    if not controls.checkpoint or spec.validation_rows or spec.validation_data or phase.sets_rows_aside:
        return
    if controls.checkpoint.watches_score or controls.decides_by_validation(controls.checkpoint):
        cause = "this decides by validation, and the phase has no rows for that but those that it is tested on"
        document.report((*phase.path, "checkpoint"), cause, "name some in `validation_rows` or `validation_data`")


def _check_stragglers(document: Document, phase: PhaseDraft, entities: Entities) -> None:
    sources: dict[str, set[str]] = {}
    for stream in phase.streams:
        for name in stream.workers:
            sources.setdefault(name, set()).add(stream.source)
    for name, members in entities.members.items():
        if not members or members[0] not in entities.workers:
            continue
        group = entities.workers[members[0]].group
        source_sets = {frozenset(sources[member]) for member in members if member in sources}
        if group and group.stragglers and group.sync == "async" and len(source_sets) > 1:
            cause = f"under async, `stragglers` only hands batches to others, and members of {name} have their own"
            document.report(("groups", name, "stragglers"), cause, "remove it, or stream each source to all members")


def _controls(phase: PhaseSpec) -> Controls:
    end = _trigger(phase.end)
    validate = _trigger(phase.validation)
    needs_score = end is not None and end.watches_score
    if not validate and (phase.validation_rows or phase.validation_data or needs_score):
        validate = Trigger(every_rounds=1) if phase.rounds else Trigger(every_epochs=1)
    return Controls(end=end, validate=validate, checkpoint=_trigger(phase.checkpoint))


def _trigger(spec: TriggerSpec | None) -> Trigger | None:
    return spec.resolved() if spec else None


def _streams(document: Document, path: KeyPath, phase: PhaseSpec, entities: Entities) -> tuple[StreamDraft, ...]:
    streams: dict[str, StreamDraft] = {}
    trains = phase.type == "training"
    kinds = ["worker", "group"] if trains else ["worker", "group", "group server"]
    for place, stream in document.items((*path, "streams"), phase.streams):
        named = entities.names.expand_all(stream.workers, (*place, "workers"), *kinds)
        workers = tuple(dict.fromkeys(worker for name in named for worker in entities.members.get(name, [name])))
        sources = entities.names.expand(stream.source, (*place, "source"), "source")
        if stream.paired and sources and workers and len(sources) != len(workers):
            cause = f"{len(sources)} sources cannot be paired with {len(workers)} workers"
            document.report((*place, "paired"), cause, "put both on the same counted device")
        for index, source in enumerate(sources):
            if source in streams:
                cause = f"{source} already has a stream in this phase, on line {document.line(streams[source].path)}"
                document.report((*place, "source"), cause, "list all its workers in one stream, or add a source")
            fed = workers[index : index + 1] if stream.paired else workers
            epochs = _epochs(phase, entities.entities[source])
            streams.setdefault(source, StreamDraft(place, source, fed, stream.rows, epochs))
    return tuple(streams.values())


def _epochs(phase: PhaseSpec, source: Entity) -> int | None:
    """None if the spec does not say."""
    if phase.type != "training":
        return 1
    if phase.rounds:
        return None
    return phase.epochs or source.epochs


def _check_overrides(document: Document, phase: PhaseDraft, entities: Entities) -> None:
    workers = [entities.workers.get(name) for stream in phase.streams for name in stream.workers]
    if workers and all(worker and not worker.model.has_module for worker in workers):
        cause = "every model of this phase is a task without layers, which has no weights for this to act on"
        for key in ("loss", "optimizer"):
            if getattr(phase, key):
                document.report((*phase.path, key), cause, "remove it, and pass what the task needs in its `config`")


def _check_workers(document: Document, phase: PhaseDraft, entities: Entities) -> None:
    for stream in phase.streams:
        workers = [entities.workers[name] for name in stream.workers if name in entities.workers]
        if phase.loss or phase.optimizer:
            for model in dict.fromkeys(worker.model for worker in workers):
                check_training(document, phase.path, model.adapted(phase.loss, phase.optimizer))
        groups = {worker.group.name: worker.group for worker in workers if worker.group}
        for group in groups.values():
            if phase.optimizer:
                check_optimizer(document, (*phase.path, "optimizer"), phase.optimizer, group)
            hands_on_batches = group.stragglers and not group.draws_rounds(phase.spec.rounds)
            is_cast = entities.entities[stream.source].policy == "casting"
            if hands_on_batches and is_cast and phase.spec.type == "training":
                cause = f"{stream.source} casts every batch to every member, so a straggler's cannot go to the others"
                document.report(stream.path, cause, f"use round_robin, or remove `stragglers` from {group.name}")
