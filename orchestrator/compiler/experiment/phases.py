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
from orchestrator.compiler.experiment.spared import spared_rows
from orchestrator.datasets.dataset import Dataset
from orchestrator.domain import codes
from orchestrator.domain.experiment import Data, Experiment, Phase, Stream
from orchestrator.domain.model import Model
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import KeyPath
from orchestrator.spec.schema.experiment import ExperimentSpec

MAX_BATCH_BYTES = 256 << 20
_BYTES_PER_VALUE = 4

VALIDATION = "/validation"  # no source can have this name

Feeds = dict[tuple[str, str], Dataset]  # by phase, and source or VALIDATION, for the files that could be opened
_SourceRange = tuple[str, int, int]  # a source, and the start and stop of its rows


def compile_experiment(
    cluster: Cluster, needs_file: bool, remote: Remote | None, history: History
) -> tuple[Experiment | None, Feeds]:
    """`history` is that of the first weights. Mistakes are added to the cluster's."""
    spec = cluster.experiment
    drafts = cluster.phases
    # Without their models, nothing says how to read the labels.
    if spec is None or not _has_all_workers(cluster):
        return None, {}
    check_type(cluster, spec)
    data = PhaseData(cluster, spec, history, remote, needs_file)
    opened = data.open_all()
    if not opened:
        return None, {}
    validations = {draft.spec.name: data.open_validation(draft, opened[place_of(draft)]) for draft in drafts}
    if any(draft.spec.validation_data and not validations[draft.spec.name] for draft in drafts):
        return None, {}
    check_reading_keys(cluster, spec, opened, validations)
    tables = {place: _table(cluster, place, opened[place], spec.rows_seed) for place in opened}
    phases: list[Phase] = []
    for draft in drafts:
        phase = _phase(cluster, spec, draft, tables[place_of(draft)], validations[draft.spec.name])
        if not phase.trains and not _needs_order(cluster, phase):
            phase = _reusing_pieces(phase, phases)
        phases.append(phase)
    if not cluster.problems:  # Rows in doubt prove nothing.
        leaks = Leaks(cluster, spec.rows_seed)
        for draft, phase in zip(drafts, phases, strict=True):
            leaks.check(draft, phase, opened[place_of(draft)], validations[phase.name])
        leaks.check_own_holdouts()
    experiment = Experiment(
        name=spec.name or cluster.name,
        type=spec.type or _default_type(models_of(cluster, [drafts[0]]), phases[0].data),
        batch_size=spec.batch_size,
        seed=spec.seed,
        patience=spec.patience,
        retries=spec.retries,
        stall_timeout=spec.stall_timeout,
        phases=tuple(phases),
        partition_seed=spec.partition_seed,
    )
    return experiment, _feeds(cluster, opened, validations)


def _has_all_workers(cluster: Cluster) -> bool:
    """Whether there are phases, and each one streams to workers that are all known."""
    workers = cluster.workers()
    for phase in cluster.phases:
        names = [name for stream in phase.streams for name in stream.workers]
        if not names or any(name not in workers for name in names):
            return False
    return bool(cluster.phases)


def _default_type(models: list[Model], data: Data) -> str:
    may_give_values = any(model.predicts in (None, codes.VALUES) for model in models)
    return "regression" if may_give_values and not data.classes else "classification"


def _feeds(cluster: Cluster, opened: dict[KeyPath, OpenedData], validations: dict[str, OpenedData | None]) -> Feeds:
    feeds: Feeds = {}
    for phase in cluster.phases:
        datasets = opened[place_of(phase)].datasets
        for stream in phase.streams:
            owner = stream.source if cluster.entities[stream.source].file else None
            if dataset := datasets.get(owner):
                feeds[phase.spec.name, stream.source] = dataset
    for name, validation in validations.items():
        if validation and (dataset := validation.datasets.get(None)):
            feeds[name, VALIDATION] = dataset
    return feeds


def _table(cluster: Cluster, place: KeyPath, opened: OpenedData, seed: int) -> Table:
    """Rows that are windows on one series share values with their neighbours, so their holdout is the file's end."""
    phases = [phase for phase in cluster.phases if place_of(phase) == place]
    data = opened.data
    steps = [_window_steps(model, data) for model in models_of(cluster, phases) if model.type in codes.SERIES_TYPES]
    if steps:
        data = replace(data, is_mixed=False, overlap=max(steps) + max(1, data.targets) - 1)
    data = replace(data, spared=spared_rows(opened.datasets.get(None), data, seed))
    return Table(opened, data, tuple(phases))


def _window_steps(model: Model, data: Data) -> int:
    if model.layers:
        return model.layers[0].input[0]
    if model.foreign and model.foreign.input:
        return max(model.foreign.input)
    return data.features


def _phase(
    cluster: Cluster, spec: ExperimentSpec, draft: PhaseDraft, table: Table, validation: OpenedData | None
) -> Phase:
    rows = Rows(cluster, spec.rows_seed, draft, table, validation)
    data = rows.data
    if validation and validation.datasets and data.is_raw:
        # A row must have room for the longest line of either file.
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
        participant_holdout=draft.spec.participant_holdout,
    )
    longest = max((stream.stop - stream.start for stream in phase.streams), default=0)
    batch = min(spec.batch_size, longest)
    if batch * phase.data.width * _BYTES_PER_VALUE > MAX_BATCH_BYTES:
        cause = f"a batch would exceed {MAX_BATCH_BYTES >> 20} MiB"
        cluster.document.report(("experiment", "batch_size"), cause, "lower it")
    if not table.opened.is_pending:
        _check_models(cluster, draft, phase, table.opened, validation, batch)
    return phase


def _check_models(
    cluster: Cluster, draft: PhaseDraft, phase: Phase, opened: OpenedData, validation: OpenedData | None, batch: int
) -> None:
    needs_score = any(trigger.watches_score for trigger in draft.controls.by_key().values())
    for model in map(phase.adapt, models_of(cluster, [draft])):
        found = list(misfits(model, opened, batch))
        if validation and validation.datasets:
            found += misfit_values(model, validation)
        for key, cause, fix in found:
            cluster.document.report(("models", model.name, key), cause, fix)
        has_score = model.predicts != codes.INPUTS or (model.detector and phase.data.targets)
        if needs_score and not has_score:
            cause = f"{model.name} has no score for `score_above`"
            cluster.document.report(draft.path, cause, "use loss_below or no_improvement")


def _needs_order(cluster: Cluster, phase: Phase) -> bool:
    """A vote lines rows up by their place, and a detector's threshold moves with the rows before."""
    workers = cluster.workers()
    streamed = (workers[name] for stream in phase.streams for name in stream.workers)
    return any(
        worker.model.detector or worker.model.task or (worker.group and worker.group.votes) for worker in streamed
    )


def _reusing_pieces(phase: Phase, earlier: list[Phase]) -> Phase:
    """Rows that a source already has for training are scored in that order, so that they are sent only once."""
    mixed = replace(phase.data, is_mixed=True)
    was_sent_mixed = any(each.data == mixed and _ranges(each) == _ranges(phase) for each in earlier)
    if was_sent_mixed and phase.data.overlap is None:
        phase = replace(phase, data=mixed)
    shuffled: set[_SourceRange] = set()
    for each in earlier:
        if each.data == phase.data:
            shuffled.update(_range(stream) for stream in each.streams if stream.is_shuffled)
    streams = tuple(replace(stream, is_shuffled=_range(stream) in shuffled) for stream in phase.streams)
    return replace(phase, streams=streams)


def _range(stream: Stream) -> _SourceRange:
    return stream.source, stream.start, stream.stop


def _ranges(phase: Phase) -> set[_SourceRange]:
    return {_range(stream) for stream in phase.streams}
