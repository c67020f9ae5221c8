"""How the data is to be read, from what the spec says and what its models need."""

from orchestrator.datasets.reading import CLASSES, EITHER, IGNORED, RAW, VALUES, Reading
from orchestrator.domain import codes
from orchestrator.domain.experiment import Padding
from orchestrator.domain.model import Model
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.experiment import DataSpec

_BY_TYPE = {"classification": CLASSES, "regression": VALUES}


def plan_reading(
    document: Document, path: KeyPath, spec: DataSpec, models: list[Model], experiment_type: str | None
) -> Reading | None:
    """Mistakes are added to the document's."""
    if spec.raw:
        if without_task := [model for model in models if not model.task]:
            cause = f"{without_task[0].name} has no task to parse the lines"
            document.report((*path, "raw"), cause, "give it one, or remove this")
        return Reading(RAW)
    names = spec.label_names()
    pad = padding(spec, models)
    if spec.label and names is not None:
        document.report((*path, "label_columns"), "`label` already says which columns they are", "keep one of the two")
    if pad and not pad.length:
        document.report((*path, "pad"), "no model says how long a row is", "add `length`")
        return None
    trailing = None if spec.label or names is None else len(names)
    label_count = len(spec.label) if spec.label else trailing
    stated = _stated_meaning(spec, experiment_type)
    wanted = {_wanted_meaning(model, label_count, stated): model for model in models}
    if CLASSES in wanted and VALUES in wanted:
        cause = f"{wanted[CLASSES].name} takes the labels for classes, and {wanted[VALUES].name} for numbers"
        document.report(("experiment", "phases"), cause, "run them in separate experiments")
    features = None
    if models and all(model.predicts == codes.INPUTS for model in models):
        # Autoencoders need no labels, so only the number of features tells whether the file has any.
        features = spec.features or models[0].inputs or 0
    return Reading(
        meaning=next((each for each in (CLASSES, VALUES, EITHER, IGNORED) if each in wanted), CLASSES),
        named=tuple(spec.label or ()),
        trailing=trailing,
        features=features,
        labels_file=spec.labels and str(document.resolve(spec.labels)),
        columns=tuple(spec.columns or ()),
        ignore=tuple(spec.ignore or ()),
        arrays=tuple(spec.arrays or ()),
        image=spec.image,
        channels_first=spec.channels_first,
        pad=pad,
    )


def padding(spec: DataSpec, models: list[Model]) -> Padding | None:
    if not spec.pad:
        return None
    model_inputs = next((model.inputs for model in models if model.inputs), None)
    return Padding(spec.pad.value, spec.pad.side, spec.pad.length or model_inputs)


def _stated_meaning(spec: DataSpec, experiment_type: str | None) -> str | None:
    """What the spec says that the labels are."""
    if experiment_type:
        return _BY_TYPE[experiment_type]
    return CLASSES if spec.classes else None


def _wanted_meaning(model: Model, label_count: int | None, stated: str | None) -> str:
    """What the model takes the labels for."""
    if model.predicts == codes.INPUTS:
        return VALUES if model.detector else IGNORED
    if model.predicts:
        return CLASSES if model.predicts == codes.CLASSES else VALUES
    if stated:
        return stated
    # Several outputs for one column can only be classes.
    return CLASSES if label_count in (None, 1) and (model.outputs or 1) > 1 else EITHER
