"""Check the experiment against its data, and settle the rows of every stream."""

from orchestrator.compiler.data import Table, open_table
from orchestrator.compiler.fit import misfits
from orchestrator.datasets.dataset import Dataset
from orchestrator.formats import codes
from orchestrator.formats.flow import Experiment, Phase, Stream
from orchestrator.formats.model import Model
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import Document

DATA = ("experiment", "data")
MAX_BATCH_BYTES = 256 << 20


def compile_experiment(cluster: Cluster, needs_file: bool) -> tuple[Experiment | None, Dataset | None]:
    """Mistakes are added to the cluster's."""
    spec, document = cluster.experiment, cluster.document
    if spec is None or any(document.damaged(*DATA, key) for key in ("label", "label_columns")):
        return None, None
    streams = [stream for phase in cluster.phases for stream in phase.streams]
    workers = cluster.workers()
    if any(name not in workers for stream in streams for name in stream.workers):
        return None, None  # without their models, nothing says how to read the labels
    models = list(dict.fromkeys(workers[name].model for stream in streams for name in stream.workers))
    is_sized = bool(spec.data.rows or (not spec.data.holdout and all(stream.rows for stream in streams)))
    table = open_table(document, DATA, spec.data, models, spec.type, is_sized and not needs_file)
    if not table:
        return None, None
    phases = tuple(_settle_rows(document, phase, table) for phase in cluster.phases)
    batch = min(spec.batch_size, max((each.stop - each.start for phase in phases for each in phase.streams), default=0))
    if batch * table.data.width * 4 > MAX_BATCH_BYTES:
        document.report(("experiment", "batch_size"), f"a batch would exceed {MAX_BATCH_BYTES >> 20} MiB", "lower it")
    for model in models:
        for key, cause, fix in misfits(model, table, batch):
            document.report(("models", model.name, key), cause, fix)
    experiment = Experiment(
        name=spec.name or cluster.name,
        type=spec.type or _type(models, table),
        data=table.data,
        batch_size=spec.batch_size,
        seed=spec.seed,
        patience=spec.patience,
        retries=spec.retries,
        stall_timeout=spec.stall_timeout,
        phases=phases,
    )
    return experiment, table.dataset


def _type(models: list[Model], table: Table) -> str:
    gives_values = any(model.predicts in (None, codes.VALUES) for model in models)
    return "regression" if gives_values and not table.data.classes else "classification"


def _settle_rows(document: Document, phase: PhaseDraft, table: Table) -> Phase:
    data, rows = table.data, table.rows
    trains, total = phase.type == "training", rows or 0
    held_from = total - round(total * (data.holdout or 0))
    low, high = (0, held_from) if trains or not data.holdout else (held_from, total)
    sharers = sum(stream.rows is None for stream in phase.streams)
    shares = ((low + (high - low) * n // sharers, low + (high - low) * (n + 1) // sharers) for n in range(sharers))
    streams = []
    for stream in phase.streams:
        start, stop = stream.rows or next(shares)
        if rows and stop > rows:
            cause = f"the rows end at {stop}, past the end of {data.path}, which has {rows}"
            document.report((*stream.path, "rows"), cause, f"stop at {held_from if trains else rows} or sooner")
        elif trains and data.holdout and stop > held_from:
            cause = f"rows from {held_from} on are held out, and this would train on them"
            document.report((*stream.path, "rows"), cause, f"stop at {held_from} or sooner, or remove `holdout`")
        elif start == stop:
            cause = f"no row is left for {stream.source}: the phase has {high - low}"
            document.report(stream.path, cause, "change `holdout`, or use more data or fewer streams")
        streams.append(Stream(stream.source, stream.workers, start, stop, stream.epochs))
    return Phase(phase.name, phase.type, tuple(streams))
