"""Convert a data file and say what it holds, without a spec."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from pydantic import ValidationError

from orchestrator.compiler.data.files import try_open
from orchestrator.datasets.forms import idle_keys
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import WHOLE, Reading
from orchestrator.errors import SpecError, SpecProblem, UsageError
from orchestrator.spec.schema.experiment import DataSpec


class DataDescription(TypedDict):
    path: str
    kind: str
    rows: int
    features: int
    shape: Sequence[int] | None
    notes: Sequence[str]
    feature_range: list[float]
    classes: dict[str, int]  # the rows of each
    targets: int
    target_range: list[float] | None
    converted: str


def describe_data(
    path: str | os.PathLike[str],
    *,
    label: Sequence[str] | None = None,
    label_columns: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    ignore: Sequence[str] | None = None,
    arrays: Sequence[str] | None = None,
    image: str | None = None,
) -> DataDescription:
    """The arguments are the keys of a spec's `data`. Labels that are whole numbers are described as classes."""
    for file in filter(None, (path, labels)):
        if not Path(file).exists():
            raise UsageError(f"there is no file {file}. Check the path.")
    try:
        size = DataSpec.model_validate({"image": image}).image
    except ValidationError:
        raise UsageError(f"'{image}' is no size for a picture. Write one such as 32x32 or 28x28x1.") from None
    named, skipped, chosen = map(_names, (label, ignore, arrays))
    reading = Reading(WHOLE, named, label_columns, None, str(labels) if labels else None, (), skipped, chosen, size)
    if isinstance(found := try_open(Path(path), reading), DataError):
        raise SpecError([SpecProblem(found.file or str(path), int(found.line), "", found.cause, found.fix)])
    for key, cause, _ in idle_keys([found], size, bool(chosen), channels_first=False):
        raise UsageError(f"{cause}. Leave out `{key}`.")
    targets = None if found.classes else found.target_span
    return {
        "path": str(path),
        "kind": found.kind,
        "rows": found.rows,
        "features": found.features,
        "shape": found.shape,
        "notes": tuple(note.text for note in found.notes),
        "feature_range": [found.feature_span.low, found.feature_span.high],
        "classes": dict(zip(found.classes, found.counts, strict=True)),
        "targets": 0 if found.classes else found.targets,
        "target_range": [targets.low, targets.high] if targets else None,
        "converted": str(found.matrix),
    }


def _names(given: Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())
