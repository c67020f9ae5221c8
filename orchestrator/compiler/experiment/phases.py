"""Check the experiment against its data, phase by phase."""

from dataclasses import replace

from orchestrator.compiler.data.files import Remote
from orchestrator.compiler.data.history import History
from orchestrator.compiler.data.opener import OpenedData
from orchestrator.compiler.data.phase_data import PhaseData, models_of, place_of
from orchestrator.compiler.experiment.epochs import with_epochs
from orchestrator.compiler.experiment.idle_keys import check_reading_keys, check_type
from orchestrator.compiler.experiment.leaks import Leaks
from orchestrator.compiler.experiment.model_fit import misfit_values, misfits
from orchestrator.compiler.experiment.rows import Rows, Table
from orchestrator.datasets.dataset import Dataset
from orchestrator.domain import codes
from orchestrator.domain.experiment import Data, Experiment, Phase
from orchestrator.domain.model import Model
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.schema.experiment import ExperimentSpec

MAX_BATCH_BYTES = 256 << 20

VALIDATION = "/validation"  # no source can have this name

Feeds = dict[tuple[str, str], Dataset]  # by phase, and source or VALIDATION, for the files that could be opened


def compile_experiment(
    cluster: Cluster, needs_file: bool, remote: Remote | None, history: History
) -> tuple[Experiment | None, Feeds]:
    """`history` is that of the first weights. Mistakes are added to the cluster's."""
    spec, workers, drafts = cluster.experiment, cluster.workers(), cluster.phases
    streamed = [[name for stream in phase.streams for name in stream.workers] for phase in drafts]
    # Without their models, nothing says how to read the labels.
    if spec is None or not all(streamed or [[]]) or any(name not in workers for names in streamed for name in names):
        return None, {}
    models, places = [models_of(cluster, [phase]) for phase in drafts], list(map(place_of, drafts))
    check_type(cluster, spec)
    data = PhaseData(cluster, spec, history, remote, needs_file)
    if not (opened := data.open_all()):
        return None, {}
    validations = {each.spec.name: data.open_validation(each, opened[place_of(each)]) for each in drafts}
    if any(each.spec.validation_data and not validations[each.spec.name] for each in drafts):
        return None, {}
    check_reading_keys(cluster, spec, opened, validations)
    tables = {place: _table(cluster, opened[place], [x for x in drafts if place_of(x) == place]) for place in opened}
    phases: list[Phase] = []
    for draft, place, own in zip(drafts, places, models, strict=True):
        phase = _phase(cluster, spec, draft, tables[place], validations[draft.spec.name], own)
        phases.append(phase if phase.trains or _needs_order(cluster, phase) else _reusing_pieces(phase, phases))
    leaks = Leaks(cluster, spec.seed)
    if not cluster.problems:  # Rows in doubt prove nothing.
        for draft, phase in zip(drafts, phases, strict=True):
            leaks.check(draft, phase, opened[place_of(draft)], validations[phase.name])
    gives_values = any(model.predicts in (None, codes.VALUES) for model in models[0]) and not phases[0].data.classes
    experiment = Experiment(
        name=spec.name or cluster.name,
        type=spec.type or ("regression" if gives_values else "classification"),
        batch_size=spec.batch_size,
        seed=spec.seed,
        patience=spec.patience,
        retries=spec.retries,
        stall_timeout=spec.stall_timeout,
        phases=tuple(phases),
    )
    feeds = {
        (phase.name, stream.source): opened[place].datasets.get(
            stream.source if cluster.entities[stream.source].file else None
        )
        for phase, place in zip(phases, places, strict=True)
        for stream in phase.streams
    }
    feeds |= {(name, VALIDATION): each.datasets.get(None) for name, each in validations.items() if each}
    return experiment, {key: dataset for key, dataset in feeds.items() if dataset}


def _table(cluster: Cluster, opened: OpenedData, phases: list[PhaseDraft]) -> Table:
    """Rows that are windows on one series share values with their neighbours, so their holdout is the file's end."""
    data = opened.data
    steps = [_window_steps(model, data) for model in models_of(cluster, phases) if model.type in codes.SERIES_TYPES]
    if steps:
        data = replace(data, is_mixed=False, overlap=max(steps) + max(1, data.targets) - 1)
    return Table(opened, data, tuple(phases))


def _window_steps(model: Model, data: Data) -> int:
    if model.layers:
        return model.layers[0].input[0]
    return max(model.foreign.input) if model.foreign and model.foreign.input else data.features


def _phase(
    cluster: Cluster,
    spec: ExperimentSpec,
    draft: PhaseDraft,
    table: Table,
    validation: OpenedData | None,
    models: list[Model],
) -> Phase:
    document, opened, rows = cluster.document, table.opened, Rows(cluster, spec.seed, draft, table, validation)
    data, has_file = rows.data, validation is not None and bool(validation.datasets)
    if validation and has_file and data.is_raw:  # a row must have room for the longest line of either file
        data = replace(data, features=max(data.features, validation.data.features))
    phase = Phase(
        name=draft.spec.name,
        type=draft.spec.type,
        data=data,
        streams=with_epochs(cluster, draft, rows.streams(), spec.batch_size),
        controls=draft.controls,
        overwrites_checkpoints=draft.spec.overwrite_checkpoints,
        loss=draft.loss,
        optimizer=draft.optimizer,
        validation_file=draft.spec.validation_data.path if draft.spec.validation_data else None,
        rounds=draft.spec.rounds,
    )
    batch = min(spec.batch_size, max((stream.stop - stream.start for stream in phase.streams), default=0))
    if batch * phase.data.width * 4 > MAX_BATCH_BYTES:
        document.report(("experiment", "batch_size"), f"a batch would exceed {MAX_BATCH_BYTES >> 20} MiB", "lower it")
    scores = any(trigger.watches_score for trigger in draft.controls.by_key().values())
    if opened.is_pending:
        return phase
    for model in map(phase.adapt, models):
        found = list(misfits(model, opened, batch))
        if validation and has_file:
            found += misfit_values(model, validation)
        for key, cause, fix in found:
            document.report(("models", model.name, key), cause, fix)
        if scores and model.predicts == codes.INPUTS and not (model.detector and phase.data.targets):
            document.report(
                draft.path, f"{model.name} has no score for `score_above`", "use loss_below or no_improvement"
            )
    return phase


def _needs_order(cluster: Cluster, phase: Phase) -> bool:
    """A vote lines rows up by their place, and a detector's threshold moves with the rows before."""
    workers = cluster.workers()
    streamed = (workers[name] for stream in phase.streams for name in stream.workers)
    return any(
        worker.model.detector or worker.model.task or (worker.group and worker.group.votes) for worker in streamed
    )


def _reusing_pieces(phase: Phase, earlier: list[Phase]) -> Phase:
    """Rows that a source already has for training are scored in that order, so that they are sent only once."""

    def ranges(of: Phase) -> set[tuple[str, int, int]]:
        return {(stream.source, stream.start, stream.stop) for stream in of.streams}

    mixed = replace(phase.data, is_mixed=True)
    if phase.data.overlap is None and any(each.data == mixed and ranges(each) == ranges(phase) for each in earlier):
        phase = replace(phase, data=mixed)
    alike = (stream for each in earlier if each.data == phase.data for stream in each.streams)
    held = {(stream.source, stream.start, stream.stop) for stream in alike if stream.is_shuffled}
    streams = (replace(each, is_shuffled=(each.source, each.start, each.stop) in held) for each in phase.streams)
    return replace(phase, streams=tuple(streams))
