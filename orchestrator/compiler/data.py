"""Open an experiment's data as its models need it, or take the spec's word for a file that is not here."""

from dataclasses import dataclass, replace

from orchestrator.datasets.dataset import Dataset, open_dataset
from orchestrator.datasets.labels import CLASSES, EITHER, IGNORED, RAW, VALUES, Labels
from orchestrator.datasets.layout import DataError
from orchestrator.errors import Problem
from orchestrator.formats import codes
from orchestrator.formats.flow import Data, Padding
from orchestrator.formats.model import Model
from orchestrator.spec.document import Document, KeyPath, nearest
from orchestrator.spec.experiment_schema import DataSpec

_BY_TYPE = {"classification": CLASSES, "regression": VALUES}


@dataclass(frozen=True)
class Table:
    data: Data
    rows: int | None
    dataset: Dataset | None  # None if the file is not here


def open_table(
    document: Document,
    path: KeyPath,
    spec: DataSpec,
    models: list[Model],
    kind: str | None,
    known: tuple[str, ...],
    may_be_absent: bool,
) -> Table | None:
    """Mistakes are added to the document's."""
    names = spec.label_names()
    if spec.label and names is not None:
        document.report((*path, "label_columns"), "`label` already says which columns they are", "keep one of the two")
    labels = Labels(RAW) if spec.raw else replace(_labels(document, spec, models, kind), known=known)
    if spec.raw and (plain := next((model for model in models if not model.task), None)):
        document.report((*path, "raw"), f"{plain.name} has no task to parse the lines", "give it one, or remove this")
    if spec.pad and not spec.raw:
        labels = replace(labels, pad=_padding(spec, models))
        if not (labels.pad and labels.pad.length):
            document.report((*path, "pad"), "no model says how long a row is", "add `length`")
            return None
    is_absent = may_be_absent and spec.features and not document.resolve(spec.path).exists()
    if is_absent and (table := _stated(spec, labels, models)):
        return table
    dataset = _open(document, path, spec, labels)
    if not dataset:
        return None
    classes = dataset.classes
    if names and all(names) and len(names) == len(classes):
        classes = names
    names = names if names and all(names) else dataset.label_names
    return Table(_data(spec, dataset.features, dataset.targets, classes, names, models), dataset.rows, dataset)


def _labels(document: Document, spec: DataSpec, models: list[Model], kind: str | None) -> Labels:
    names = spec.label_names()
    count = len(spec.label) if spec.label else None if names is None else len(names)
    said = _BY_TYPE.get(kind or "") or (CLASSES if spec.classes else None)
    wants = {_wants(model, count, said): model for model in models}
    if CLASSES in wants and VALUES in wants:
        cause = f"{wants[CLASSES].name} takes the labels for classes, and {wants[VALUES].name} for numbers"
        document.report(("experiment", "phases"), cause, "run them in separate experiments")
    meaning = next((each for each in (CLASSES, VALUES, EITHER, IGNORED) if each in wants), CLASSES)
    needs_none = bool(models) and all(model.predicts == codes.INPUTS for model in models)
    features = (spec.features or models[0].inputs) if needs_none else None
    return Labels(meaning, tuple(spec.label or ()), None if spec.label else count, features)


def _wants(model: Model, columns: int | None, said: str | None) -> str:
    if model.predicts == codes.INPUTS:
        return VALUES if model.detector else IGNORED
    if model.predicts:
        return CLASSES if model.predicts == codes.CLASSES else VALUES
    # Several outputs for one column can only be classes.
    return said or (CLASSES if (columns or 1) == 1 and (model.outputs or 1) > 1 else EITHER)


def _stated(spec: DataSpec, labels: Labels, models: list[Model]) -> Table | None:
    assert spec.features
    names = spec.label_names()
    if names is None:
        names = ("",) * (len(labels.named) or labels.features is None or any(model.detector for model in models))
    classes: tuple[str, ...] = ()
    if labels.meaning in (CLASSES, EITHER) and len(names) > 1:
        classes = tuple(name or str(index) for index, name in enumerate(names))
    elif labels.meaning in (CLASSES, EITHER) and (spec.classes or spec.label_columns):
        classes = tuple(map(str, range(spec.classes or max(2, *(model.outputs or 0 for model in models), 0))))
    elif labels.meaning == CLASSES:
        return None
    targets = 0 if labels.meaning == IGNORED else 1 if classes else len(names)
    return Table(_data(spec, spec.features, targets, classes, names, models), spec.rows, None)


def _data(
    spec: DataSpec, features: int, targets: int, classes: tuple[str, ...], names: tuple[str, ...], models: list[Model]
) -> Data:
    if len(names) == 1 and len(classes) == 2 and all((model.outputs or 1) == 1 for model in models):
        names = (names[0] or classes[1],)  # stock's single 0/1 column
    elif classes:
        names = classes[1:] if any(model.outputs == 1 for model in models) else classes
    names = tuple(name or f"label{index + 1}" for index, name in enumerate(names))
    return Data(
        spec.path, features, targets, classes, names, spec.holdout, spec.shuffle, spec.raw, _padding(spec, models)
    )


def _padding(spec: DataSpec, models: list[Model]) -> Padding | None:
    length = next((model.inputs for model in models if model.inputs), None)
    return Padding(spec.pad.value, spec.pad.side, spec.pad.length or length) if spec.pad else None


def _open(document: Document, place: KeyPath, spec: DataSpec, labels: Labels) -> Dataset | None:
    path = document.resolve(spec.path)
    if not path.is_file():
        near = nearest(path.name, (each.name for each in path.parent.glob("*") if each.suffix == path.suffix))
        fix = f"did you mean '{near}'?" if near else "correct the path, which is relative to the spec"
        document.report((*place, "path"), f"there is no data file {path}", fix)
        return None
    try:
        dataset = open_dataset(path, labels)
    except DataError as error:
        document.problems.append(Problem(str(path), error.line, "", error.cause, error.fix))
        return None
    for key, found in (("rows", dataset.rows), ("features", dataset.features), ("classes", len(dataset.classes))):
        if getattr(spec, key) not in (None, found):
            document.report((*place, key), f"{spec.path} has {found} {key}", f"write {found}, or leave it out")
    if len(dataset.classes) == 1:
        cause = f"every row of {spec.path} has the label {dataset.classes[0]}"
        document.report((*place, "path"), cause, "set `label` to the column that holds the classes")
        return None
    return dataset
