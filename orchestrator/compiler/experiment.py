"""Check the experiment against its data, and settle the rows of every stream."""

from orchestrator.compiler.data import Table, open_table
from orchestrator.compiler.fit import misfits
from orchestrator.compiler.rows import settle_rows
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


def compile_experiment(cluster: Cluster, needs_file: bool) -> tuple[Experiment | None, dict[str, Dataset]]:
    """Also returns the dataset of each phase whose file is here. Mistakes are added to the cluster's."""
    spec, workers = cluster.experiment, cluster.workers()
    streamed = [[name for stream in phase.streams for name in stream.workers] for phase in cluster.phases]
    # Without their models, nothing says how to read the labels.
    if spec is None or not streamed or any(name not in workers for names in streamed for name in names):
        return None, {}
    models = [list({workers[name].model.name: workers[name].model for name in names}.values()) for names in streamed]
    tables = _open_tables(cluster, spec, models, needs_file)
    if not tables:
        return None, {}
    phases = tuple(_phase(cluster, spec, *each) for each in zip(cluster.phases, tables, models, strict=True))
    gives_values = any(model.predicts in (None, codes.VALUES) for model in models[0]) and not phases[0].data.classes
    experiment = Experiment(
        name=spec.name or cluster.name,
        type=spec.type or ("regression" if gives_values else "classification"),
        batch_size=spec.batch_size,
        seed=spec.seed,
        patience=spec.patience,
        retries=spec.retries,
        stall_timeout=spec.stall_timeout,
        phases=phases,
    )
    return experiment, {phase.name: table.dataset for phase, table in zip(phases, tables, strict=True) if table.dataset}


def _open_tables(cluster: Cluster, spec: ExperimentSpec, models: list[list[Model]], needs_file: bool) -> list[Table]:
    """One for each phase, or none at all."""
    document = cluster.document
    places = [(*phase.path, "data") if phase.spec.data else DATA for phase in cluster.phases]
    tables: dict[KeyPath, Table | None] = {}
    known: tuple[str, ...] = ()  # a later file may lack some of the first one's classes
    for place in dict.fromkeys(places):
        users = [index for index, each in enumerate(places) if each == place]
        data = cluster.phases[users[0]].spec.data or spec.data
        if any(document.damaged(*place, key) for key in ("label", "label_columns", "pad", "raw")):
            return []
        has_rows = all(stream.rows for index in users for stream in cluster.phases[index].streams)
        may_be_absent = bool(data.rows or (has_rows and not data.holdout)) and not needs_file
        using = list({model.name: model for index in users for model in models[index]}.values())
        table = tables[place] = open_table(document, place, data, using, spec.type, known, may_be_absent)
        if (
            table
            and known
            and table.data.classes not in ((), known)
            and cluster.phases[users[0]].spec.type != "training"
        ):
            cause = f"{data.path} has new classes: {some(sorted({*table.data.classes} - {*known}))}"
            document.report((*place, "path"), cause, "name the classes alike in both files")
        elif table and table.data.classes:
            known = table.data.classes
    found = [tables[place] for place in places]
    return [table for table in found if table] if all(found) else []


def _phase(cluster: Cluster, spec: ExperimentSpec, draft: PhaseDraft, table: Table, models: list[Model]) -> Phase:
    document = cluster.document
    streams, held = settle_rows(cluster, draft, table, spec.batch_size)
    phase = Phase(
        name=draft.spec.name,
        type=draft.spec.type,
        data=table.data,
        streams=streams,
        held=held,
        controls=draft.controls,
        overwrites_checkpoints=draft.spec.overwrite_checkpoints,
        loss=draft.loss,
        optimizer=draft.optimizer,
    )
    batch = min(spec.batch_size, max((stream.stop - stream.start for stream in streams), default=0))
    if batch * table.data.width * 4 > MAX_BATCH_BYTES:
        document.report(("experiment", "batch_size"), f"a batch would exceed {MAX_BATCH_BYTES >> 20} MiB", "lower it")
    scores = any(
        part.score_above is not None for each in vars(draft.controls).values() if each for part in each.parts()
    )
    for model in map(phase.adapt, models):
        for key, cause, fix in misfits(model, table, batch):
            document.report(("models", model.name, key), cause, fix)
        if scores and model.predicts == codes.INPUTS and not (model.detector and table.data.targets):
            document.report(
                draft.path, f"{model.name} has no score for `score_above`", "use loss_below or no_improvement"
            )
    return phase
