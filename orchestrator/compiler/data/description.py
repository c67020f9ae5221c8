"""Describe data for the documents: from what was read, or from the spec's word when the file cannot be read yet."""

from orchestrator.compiler.data.reading import padding
from orchestrator.datasets.cells import class_name, in_class_order
from orchestrator.datasets.reading import CLASSES, EITHER, IGNORED, Reading
from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.spec.schema.experiment import DataSpec


def listed_classes(spec: DataSpec) -> tuple[str, ...]:
    """Empty unless the spec's `classes` is a list of names."""
    return tuple(map(class_name, spec.classes)) if isinstance(spec.classes, list) else ()


def describe_data(
    spec: DataSpec,
    models: list[Model],
    *,
    rows: int | None,
    features: int,
    targets: int,
    classes: tuple[str, ...],
    label_names: tuple[str, ...],
) -> Data:
    return Data(
        path=spec.path or "data.csv",
        features=features,
        targets=targets,
        classes=classes,
        label_names=_stock_label_names(label_names, classes, models),
        holdout=spec.holdout,
        shuffle=spec.shuffle,
        rows=rows,
        is_mixed=bool(spec.holdout),
        is_raw=spec.raw,
        pad=padding(spec, models),
    )


def describe_unread_data(
    spec: DataSpec, models: list[Model], reading: Reading, features: int, class_count: int | None
) -> Data | None:
    """None if the labels are classes, and nothing says how many."""
    names = spec.label_names()
    if names is None:
        names = ("",) * _label_count(reading, models)
    classes: tuple[str, ...] = ()
    if reading.meaning in (CLASSES, EITHER):
        classes = _stated_classes(spec, models, names, class_count)
    if reading.meaning == CLASSES and not classes:
        return None
    if reading.meaning == IGNORED:
        targets = 0
    elif classes:
        targets = 1  # the index of the class
    else:
        targets = len(names)
    return describe_data(
        spec, models, rows=spec.rows, features=features, targets=targets, classes=classes, label_names=names
    )


def _label_count(reading: Reading, models: list[Model]) -> int:
    if reading.named:
        return len(reading.named)
    # A reading states its features only if all its models are autoencoders. Of those, only a detector has a label.
    needs_label = reading.features is None or any(model.detector for model in models)
    return 1 if needs_label else 0


def _stated_classes(
    spec: DataSpec, models: list[Model], label_names: tuple[str, ...], class_count: int | None
) -> tuple[str, ...]:
    if listed := listed_classes(spec):
        return in_class_order(set(listed))
    if len(label_names) > 1:  # The columns are one-hot.
        return tuple(name or str(index) for index, name in enumerate(label_names))
    if not class_count and spec.label_columns:
        class_count = max([2, *(model.outputs or 0 for model in models)])
    return tuple(str(number) for number in range(class_count or 0))


def _stock_label_names(names: tuple[str, ...], classes: tuple[str, ...], models: list[Model]) -> tuple[str, ...]:
    """Stock has a column for each class. A model with one output gets a single 0/1 column, for the second class."""
    widths = {model.outputs for model in models}
    if len(names) == 1 and len(classes) == 2 and widths <= {None, 1}:
        names = (names[0] or classes[1],)
    elif classes:
        names = classes[1:] if 1 in widths else classes
    return tuple(name or f"label{number}" for number, name in enumerate(names, 1))
