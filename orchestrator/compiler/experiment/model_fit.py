"""Check that a model fits the data that is streamed to it."""

from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.compiler.data.opener import OpenedData
from orchestrator.compiler.data.sample_shapes import are_scrambled
from orchestrator.datasets.dataset import Span
from orchestrator.domain import codes
from orchestrator.domain.layers import shape_text
from orchestrator.domain.model import Model

MAX_JACOBIAN = 1 << 26


class Misfit(NamedTuple):
    key: str  # of the model
    cause: str
    fix: str


def misfits(model: Model, opened: OpenedData, batch_size: int) -> Iterator[Misfit]:
    if model.task:  # it may reshape the rows, so only a run can tell
        return
    yield from _widths(model, opened)
    yield from misfit_values(model, opened)
    has_classes = model.predicts == codes.CLASSES or (model.predicts is None and opened.data.classes)
    if model.loss.type == "weighted_se" and not has_classes:
        yield Misfit("loss", "weighted_se weighs classes by how rare they are, and this model has none", "use mse")
    cells = batch_size * (model.outputs or 1) * model.parameters
    if model.optimizer.type == "levenberg_marquardt" and cells > MAX_JACOBIAN:
        cause = f"levenberg_marquardt needs rows x outputs x parameters numbers: {cells:,}, past {MAX_JACOBIAN:,}"
        yield Misfit("optimizer", cause, "use a smaller batch or model, or quasi_newton")


def misfit_values(model: Model, opened: OpenedData) -> Iterator[Misfit]:
    if model.task:
        return
    for source, dataset in opened.datasets.items():
        name = f"the file of {source}" if source else opened.data.path
        yield from _values(model, name, dataset.feature_span, dataset.target_span)
        yield from _layout(model, name, dataset.shape or ())


def _widths(model: Model, opened: OpenedData) -> Iterator[Misfit]:
    data = opened.data
    inputs = model.inputs
    outputs = model.outputs
    if inputs not in (None, data.features):
        cause = f"the model takes {inputs} inputs, but {data.path} has {data.features} features"
        fix = f"make the first width {data.features}, or set `label_columns` if the labels take several columns"
        yield Misfit(_input_key(model), cause, fix)
    if model.predicts == codes.INPUTS:
        if model.detector and data.targets > 1:
            yield Misfit(
                "type", f"an ae_classifier is scored on one 0/1 column, not {data.targets}", "check `label_columns`"
            )
    elif not data.targets:
        yield Misfit("type", f"the model needs labels, and {data.path} is said to have none", "check `label_columns`")
    elif model.predicts == codes.TOKENS:
        if data.targets > 1:
            yield Misfit("type", f"the label is the next token, but there are {data.targets}", "check `label_columns`")
    elif outputs and data.classes and max(2, outputs) != len(data.classes):
        listed = ", ".join(data.classes[:12]) + (", ..." if len(data.classes) > 12 else "")
        cause = f"the model's output width is {outputs}, but {data.path} has {len(data.classes)} classes ({listed})"
        yield Misfit("layers", cause, f"make the last width {len(data.classes)}, or check `label`")
    elif outputs and not data.classes and outputs != data.targets:
        cause = f"the model's output width is {outputs}, but {data.path} has {data.targets} label columns"
        yield Misfit("layers", cause, f"make the last width {data.targets}, or set `label_columns`")


def _layout(model: Model, path: str, shape: tuple[int, ...]) -> Iterator[Misfit]:
    takes = (model.foreign.input if model.foreign else model.layers[0].input) or ()
    if are_scrambled(takes, shape):
        cause = f"the model takes {shape_text(takes)}, but the samples of {path} are {shape_text(shape)}"
        fix = "set experiment.data.channels_first" if model.foreign else f"make its input {shape_text(shape)}"
        yield Misfit(_input_key(model), cause, fix)


def _values(model: Model, path: str, features: Span, targets: Span | None) -> Iterator[Misfit]:
    if model.layer("embedding"):
        yield from _tokens("vocabulary", f"the features of {path}", features, model.vocabulary)
    if model.predicts == codes.TOKENS and targets:
        yield from _tokens("layers", f"the labels of {path}", targets, model.outputs)
    if model.detector and targets and not (targets.is_whole and targets.low >= 0 and targets.high <= 1):
        found = f"run from {targets.low:g} to {targets.high:g}" if targets.is_exact else "are not all 0 or 1"
        yield Misfit("type", f"the labels of {path} {found}", "label anomalies 1 and normal rows 0")
    outputs = features if model.predicts == codes.INPUTS else targets
    for kind, span in (("scaling", features), ("unscaling", outputs)):
        layer = model.layer(kind)
        if layer and layer.function == "log" and span and span.low <= 0:
            found = f"{span.low:g}" if span.is_exact else "others"
            yield Misfit("layers", f"log {kind} needs numbers above 0, and {path} has {found}", "use mean_std")


def _input_key(model: Model) -> str:
    """The key that says what the model takes."""
    return "input" if model.foreign else "layers"


def _tokens(key: str, what: str, span: Span, count: int | None) -> Iterator[Misfit]:
    if not span.is_whole or span.low < 0:
        yield Misfit(key, f"{what} are not token ids", "use whole numbers from 0")
    elif count and span.high >= count and not span.is_exact:
        yield Misfit(key, f"{what} have token ids past the {count} that the model knows", "allow more")
    elif count and span.high >= count:
        cause = f"{what} have token ids up to {span.high:.0f}, and the model knows {count}"
        yield Misfit(key, cause, f"allow {span.high + 1:.0f}")
