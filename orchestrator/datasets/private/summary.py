"""A dataset's summary, without its cells and without the names of its rare classes."""

import re
from dataclasses import replace

from orchestrator.datasets.dataset import Dataset, Span
from orchestrator.datasets.names import hidden_name
from orchestrator.datasets.private.problems import disclose_note
from orchestrator.statistics import MIN_ROWS

_STAND_IN = re.compile(r"unnamed \d+ of ([0-9a-f]{6})")


def disclose_dataset(dataset: Dataset, limits: list[int], log: str) -> Dataset:
    """It is built field by field, so that a new field is not sent until it is named here."""
    rare = set(_rare_classes(dataset))
    if dataset.is_one_hot:  # Its classes are column names, or else numbers that stand for them.
        pairs = zip(dataset.classes, dataset.label_names, strict=True)
        classes = tuple(hidden_name(name) if name in rare and column else name for name, column in pairs)
    else:
        classes = tuple(name for name in dataset.classes if name not in rare)
    return Dataset(
        name=dataset.name,
        kind=dataset.kind,
        rows=dataset.rows,
        features=dataset.features,
        targets=dataset.targets,
        feature_span=_coarse(dataset.feature_span, limits),
        target_span=_coarse(dataset.target_span, limits) if dataset.target_span else None,
        classes=classes,
        hides_classes=len(classes) < len(dataset.classes),
        label_names=("",) * len(dataset.label_names),
        shape=dataset.shape,
        notes=tuple(disclose_note(note, log) for note in dataset.notes),
    )


def stand_ins_needed(dataset: Dataset, classes: tuple[str, ...]) -> list[str]:
    """For those of its rare classes that are not among `classes`, under either name."""
    listed = set(classes)
    return [stand_in for name, stand_in in _stand_ins(dataset).items() if not {name, stand_in} & listed]


def file_of_stand_in(name: str) -> str | None:
    match = _STAND_IN.fullmatch(name)
    return match[1] if match else None


def named_as(dataset: Dataset, told: Dataset, classes: tuple[str, ...]) -> Dataset:
    """With the names that the operator has for its classes. `told` is the operator's summary of it."""
    if dataset.is_one_hot:
        return replace(dataset, classes=told.classes)
    listed, stand_ins = set(classes), _stand_ins(dataset)
    return replace(dataset, classes=tuple(name if name in listed else stand_ins[name] for name in dataset.classes))


def _rare_classes(dataset: Dataset) -> list[str]:
    return [name for name, rows in zip(dataset.classes, dataset.counts, strict=True) if rows < MIN_ROWS]


def _stand_ins(dataset: Dataset) -> dict[str, str]:
    """They name the file, so that they can never be taken for another file's classes."""
    return {name: f"unnamed {rank} of {dataset.name[:6]}" for rank, name in enumerate(_rare_classes(dataset), 1)}


def _coarse(span: Span, limits: list[int]) -> Span:
    """Only the sign of its low end, and the highest of the models' limits that its high end reaches."""
    sign = (span.low > 0) - (span.low < 0)
    reached = max((limit for limit in limits if span.high >= limit), default=0)
    return Span(sign, reached, span.is_whole, is_exact=False)
