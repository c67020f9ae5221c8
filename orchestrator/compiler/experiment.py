"""Check the experiment against its data, and settle the rows of every stream."""

from dataclasses import dataclass

from orchestrator.datasets.dataset import Dataset, open_dataset
from orchestrator.datasets.layout import DataError
from orchestrator.errors import Problem
from orchestrator.formats.flow import Experiment, Phase, Stream
from orchestrator.formats.topology import Model
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import Document, nearest
from orchestrator.spec.schema import DataSpec

DATA = ("experiment", "data")
MAX_BATCH_BYTES = 256 << 20


@dataclass(frozen=True)
class Shape:
    rows: int | None
    features: int
    classes: tuple[str, ...]


def compile_experiment(cluster: Cluster, needs_file: bool) -> tuple[Experiment | None, Dataset | None]:
    """Mistakes are added to the cluster's."""
    spec, document = cluster.experiment, cluster.document
    if spec is None or document.damaged(*DATA, "label"):
        return None, None
    data, dataset = spec.data, None
    sized = data.rows or (not data.holdout and all(each.rows for phase in cluster.phases for each in phase.streams))
    if data.features and data.classes and sized and not needs_file and not document.resolve(data.path).exists():
        shape = Shape(data.rows, data.features, tuple(map(str, range(data.classes))))
    elif dataset := _open(document, data):
        shape = Shape(dataset.rows, dataset.features, dataset.classes)
    else:
        return None, None
    models = _streamed_models(cluster)
    for model in models:
        _check_fit(document, model, shape, data)
    phases = tuple(_settle_rows(document, phase, shape.rows, data) for phase in cluster.phases)
    largest = max((each.stop - each.start for phase in phases for each in phase.streams), default=0)
    if min(spec.batch_size, largest) * (shape.features + 1) * 4 > MAX_BATCH_BYTES:
        document.report(("experiment", "batch_size"), f"a batch would exceed {MAX_BATCH_BYTES >> 20} MiB", "lower it")
    experiment = Experiment(
        name=cluster.name,
        data=data.path,
        features=shape.features,
        classes=shape.classes,
        outputs=models[0].sizes[-1] if models else len(shape.classes),
        holdout=data.holdout,
        shuffle=data.shuffle,
        batch_size=spec.batch_size,
        seed=spec.seed,
        patience=spec.patience,
        retries=spec.retries,
        stall_timeout=spec.stall_timeout,
        phases=phases,
    )
    return experiment, dataset


def _open(document: Document, data: DataSpec) -> Dataset | None:
    path = document.resolve(data.path)
    if not path.is_file():
        near = nearest(path.name, (each.name for each in path.parent.glob("*") if each.suffix == path.suffix))
        fix = f"did you mean '{near}'?" if near else "correct the path, which is relative to the spec"
        document.report((*DATA, "path"), f"there is no data file {path}", fix)
        return None
    try:
        dataset = open_dataset(path, data.label)
    except DataError as error:
        document.problems.append(Problem(str(path), error.line, "", error.cause, error.fix))
        return None
    for key, found in (("rows", dataset.rows), ("features", dataset.features), ("classes", len(dataset.classes))):
        if getattr(data, key) not in (None, found):
            document.report((*DATA, key), f"{data.path} has {found} {key}", f"write {found}, or leave it out")
    if len(dataset.classes) < 2:
        cause = f"every row of {data.path} has the label {dataset.classes[0]}"
        document.report((*DATA, "path"), cause, "set `label` to the column that holds the classes")
        return None
    return dataset


def _streamed_models(cluster: Cluster) -> list[Model]:
    streamed = {worker for phase in cluster.phases for stream in phase.streams for worker in stream.workers}
    workers = (worker for entity in cluster.entities.values() for worker in entity.workers)
    return list(dict.fromkeys(worker.model for worker in workers if worker.name in streamed))


def _check_fit(document: Document, model: Model, shape: Shape, data: DataSpec) -> None:
    path, inputs, outputs = ("models", model.name, "layers"), model.sizes[0], model.sizes[-1]
    if inputs != shape.features:
        cause = f"the model takes {inputs} inputs, but {data.path} has {shape.features} features"
        document.report(path, cause, f"make the first width {shape.features}")
    if max(2, outputs) != len(shape.classes):
        listed = ", ".join(shape.classes[:12]) + (", ..." if len(shape.classes) > 12 else "")
        cause = f"the model's output width is {outputs}, but {data.path} has {len(shape.classes)} classes ({listed})"
        document.report(path, cause, f"make the last width {len(shape.classes)}, or check `label`")


def _settle_rows(document: Document, phase: PhaseDraft, rows: int | None, data: DataSpec) -> Phase:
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
        streams.append(Stream(stream.source, stream.workers, start, stop))
    return Phase(phase.name, phase.type, phase.epochs, tuple(streams))
