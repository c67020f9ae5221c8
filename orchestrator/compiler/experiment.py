"""Check the experiment against its data, phase by phase."""

from dataclasses import replace

from orchestrator.compiler.data import Opened, Opener, Remote
from orchestrator.compiler.fit import misfits
from orchestrator.compiler.rows import Rows
from orchestrator.datasets.dataset import Dataset
from orchestrator.formats import codes
from orchestrator.formats.flow import Experiment, Phase
from orchestrator.formats.model import Model
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import KeyPath
from orchestrator.spec.experiment_schema import ExperimentSpec
from orchestrator.wording import some

DATA = ("experiment", "data")
MAX_BATCH_BYTES = 256 << 20

Feeds = dict[tuple[str, str], Dataset]  # by phase and source, for the files that could be opened


def compile_experiment(
    cluster: Cluster, needs_file: bool, remote: Remote | None, known: tuple[str, ...]
) -> tuple[Experiment | None, Feeds]:
    """`known` are the classes of the first weights. Mistakes are added to the cluster's."""
    spec, workers, drafts = cluster.experiment, cluster.workers(), cluster.phases
    streamed = [[name for stream in phase.streams for name in stream.workers] for phase in drafts]
    # Without their models, nothing says how to read the labels.
    if spec is None or not all(streamed or [[]]) or any(name not in workers for names in streamed for name in names):
        return None, {}
    models = [list({workers[name].model.name: workers[name].model for name in names}.values()) for names in streamed]
    places = [(*phase.path, "data") if phase.spec.data else DATA for phase in drafts]
    if not (opened := _open_all(cluster, spec, places, models, needs_file, remote, known)):
        return None, {}
    counted = {place for place, each in zip(places, drafts, strict=True) if each.names_rows}
    phases: list[Phase] = []
    for draft, place, own in zip(drafts, places, models, strict=True):
        phase = _phase(cluster, spec, draft, opened[place], own, may_mix=place not in counted)
        phases.append(phase if phase.trains or _needs_order(cluster, phase) else _reusing_pieces(phase, phases))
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
    return experiment, {key: dataset for key, dataset in feeds.items() if dataset}


def _open_all(
    cluster: Cluster,
    spec: ExperimentSpec,
    places: list[KeyPath],
    models: list[list[Model]],
    needs_file: bool,
    remote: Remote | None,
    known: tuple[str, ...],
) -> dict[KeyPath, Opened]:
    """All of them, or none."""
    document, found = cluster.document, dict[KeyPath, Opened]()
    for place in dict.fromkeys(places):
        users = [index for index, each in enumerate(places) if each == place]
        first, streams = cluster.phases[users[0]], [each for index in users for each in cluster.phases[index].streams]
        data = first.spec.data or spec.data
        if any(path[: len(place)] == place and path[-1] not in ("holdout", "shuffle") for path in document.dropped):
            continue
        may_be_absent = bool(data.rows or (all(each.rows for each in streams) and not data.holdout)) and not needs_file
        sources = [cluster.entities[name] for name in dict.fromkeys(stream.source for stream in streams)]
        using = list({model.name: model for index in users for model in models[index]}.values())
        if not (opened := Opener(document, place, data, using).open(spec.type, sources, remote, known, may_be_absent)):
            continue
        found[place], classes = opened, opened.data.classes if opened.datasets else ()
        if known and classes not in ((), known) and first.spec.type != "training":
            cause = f"{data.path} has new classes: {some(sorted({*classes} - {*known}))}"
            document.report((*place, "path"), cause, "name them as they were in training")
        known = classes or known
    return found if len(found) == len(set(places)) else {}


def _phase(
    cluster: Cluster, spec: ExperimentSpec, draft: PhaseDraft, opened: Opened, models: list[Model], may_mix: bool
) -> Phase:
    document, rows = cluster.document, Rows(cluster, spec, draft, opened, may_mix)
    phase = Phase(
        name=draft.spec.name,
        type=draft.spec.type,
        data=rows.data,
        streams=rows.streams(),
        controls=draft.controls,
        overwrites_checkpoints=draft.spec.overwrite_checkpoints,
        loss=draft.loss,
        optimizer=draft.optimizer,
    )
    batch = min(spec.batch_size, max((stream.stop - stream.start for stream in phase.streams), default=0))
    if batch * phase.data.width * 4 > MAX_BATCH_BYTES:
        document.report(("experiment", "batch_size"), f"a batch would exceed {MAX_BATCH_BYTES >> 20} MiB", "lower it")
    scores = any(
        part.score_above is not None for each in vars(draft.controls).values() if each for part in each.parts()
    )
    is_known = opened.datasets or not all(cluster.entities[stream.source].file for stream in phase.streams)
    for model in map(phase.adapt, models if is_known else ()):
        for key, cause, fix in misfits(model, opened, batch):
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
    if any(each.data == mixed and ranges(each) == ranges(phase) for each in earlier):
        phase = replace(phase, data=mixed)
    alike = (stream for each in earlier if each.data == phase.data for stream in each.streams)
    held = {(stream.source, stream.start, stream.stop) for stream in alike if stream.is_shuffled}
    streams = (replace(each, is_shuffled=(each.source, each.start, each.stop) in held) for each in phase.streams)
    return replace(phase, streams=tuple(streams))
