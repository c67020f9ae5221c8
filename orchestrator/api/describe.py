"""Convert a data file and say what it holds, without a spec."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from orchestrator.compiler.data_files import try_open
from orchestrator.datasets.forms import idle_keys
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import WHOLE, Reading
from orchestrator.errors import SpecError, SpecProblem, UsageError
from orchestrator.spec.schema.experiment import DataSpec


def describe_data(
    path: str | os.PathLike[str],
    *,
    label: Sequence[str] | None = None,
    label_columns: int | None = None,
    labels: str | os.PathLike[str] | None = None,
    ignore: Sequence[str] | None = None,
    arrays: Sequence[str] | None = None,
    image: str | None = None,
) -> dict[str, Any]:
    """The arguments are the keys of a spec's `data`. Labels that are whole numbers are described as classes."""
    for file in filter(None, (path, labels)):
        if not Path(file).exists():
            raise UsageError(f"there is no file {file}. Check the path.")
    try:
        size = DataSpec.model_validate({"image": image}).image
    except ValidationError:
        raise UsageError(f"'{image}' is no size for a picture. Write one such as 32x32 or 28x28x1.") from None
    named, skipped, chosen = (
        (each,) if isinstance(each, str) else tuple(each or ()) for each in (label, ignore, arrays)
    )
    reading = Reading(WHOLE, named, label_columns, None, str(labels) if labels else None, (), skipped, chosen, size)
    if isinstance(found := try_open(Path(path), reading), DataError):
        raise SpecError([SpecProblem(found.file or str(path), int(found.line), "", found.cause, found.fix)])
    for key, cause, _ in idle_keys([found], size, bool(chosen), channels_first=False):
        raise UsageError(f"{cause}. Leave out `{key}`.")
    return {
        "path": str(path),
        **{key: getattr(found, key) for key in ("kind", "rows", "features", "shape")},
        "notes": tuple(note.text for note in found.notes),
        "feature_range": [found.feature_span.low, found.feature_span.high],
        "classes": dict(zip(found.classes, found.counts, strict=True)),
        "targets": 0 if found.classes else found.targets,
        "target_range": [found.target_span.low, found.target_span.high]
        if found.target_span and not found.classes
        else None,
        "converted": str(found.matrix),
    }
