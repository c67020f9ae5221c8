"""How the data is to be read, from what the spec says and what its models need."""

from orchestrator.datasets.reading import CLASSES, EITHER, IGNORED, RAW, VALUES, Reading
from orchestrator.domain import codes
from orchestrator.domain.experiment import Padding
from orchestrator.domain.model import Model
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.experiment import DataSpec

_BY_TYPE = {"classification": CLASSES, "regression": VALUES}


def plan_reading(
    document: Document, path: KeyPath, spec: DataSpec, models: list[Model], kind: str | None
) -> Reading | None:
    """Mistakes are added to the document's."""
    names, pad = spec.label_names(), padding(spec, models)
    if spec.raw:
        for model in [model for model in models if not model.task][:1]:
            document.report(
                (*path, "raw"), f"{model.name} has no task to parse the lines", "give it one, or remove this"
            )
        return Reading(RAW)
    if spec.label and names is not None:
        document.report((*path, "label_columns"), "`label` already says which columns they are", "keep one of the two")
    if pad and not pad.length:
        document.report((*path, "pad"), "no model says how long a row is", "add `length`")
        return None
    count = len(spec.label) if spec.label else None if names is None else len(names)
    said = _BY_TYPE.get(kind or "") or (CLASSES if spec.classes else None)
    wants = {_wants(model, count, said): model for model in models}
    if CLASSES in wants and VALUES in wants:
        cause = f"{wants[CLASSES].name} takes the labels for classes, and {wants[VALUES].name} for numbers"
        document.report(("experiment", "phases"), cause, "run them in separate experiments")
    needs_none = bool(models) and all(model.predicts == codes.INPUTS for model in models)
    return Reading(
        meaning=next((each for each in (CLASSES, VALUES, EITHER, IGNORED) if each in wants), CLASSES),
        named=tuple(spec.label or ()),
        trailing=None if spec.label else count,
        features=(spec.features or models[0].inputs or 0) if needs_none else None,
        labels_file=spec.labels and str(document.resolve(spec.labels)),
        columns=tuple(spec.columns or ()),
        ignore=tuple(spec.ignore or ()),
        arrays=tuple(spec.arrays or ()),
        image=spec.image,
        channels_first=spec.channels_first,
        pad=pad,
    )


def padding(spec: DataSpec, models: list[Model]) -> Padding | None:
    length = next((model.inputs for model in models if model.inputs), None)
    return Padding(spec.pad.value, spec.pad.side, spec.pad.length or length) if spec.pad else None


def _wants(model: Model, columns: int | None, said: str | None) -> str:
    if model.predicts == codes.INPUTS:
        return VALUES if model.detector else IGNORED
    if model.predicts:
        return CLASSES if model.predicts == codes.CLASSES else VALUES
    # Several outputs for one column can only be classes.
    return said or (CLASSES if columns in (None, 1) and (model.outputs or 1) > 1 else EITHER)
