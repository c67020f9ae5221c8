"""What a diagram of a model shows, whatever it is drawn in."""

from dataclasses import dataclass

from orchestrator.domain.layers import Layer, shape_text
from orchestrator.domain.model import Model
from orchestrator.wording import count


@dataclass(frozen=True)
class Row:
    kind: str
    settings: str
    shape: str  # of its output
    parameters: int


def model_rows(model: Model) -> list[Row]:
    if model.task and not model.has_module:
        return [_input_row("a row"), _module_row(model.task.reference)]
    if model.foreign:
        shape = shape_text(model.foreign.input) if model.foreign.input else "a row"
        return [_input_row(shape), _module_row(model.foreign.factory or str(model.foreign.torchscript))]
    rows = [_input_row(shape_text(model.layers[0].input))]
    for layer in model.layers:
        if layer.function != "none" or layer.type == "flatten":
            rows.append(Row(layer.type, _settings(layer), shape_text(layer.output), layer.parameters))
    return rows


def _input_row(shape: str) -> Row:
    return Row("input", settings="", shape=shape, parameters=0)


def _module_row(made_by: str) -> Row:
    return Row("module", settings=made_by, shape="known when it runs", parameters=0)


def model_summary(model: Model) -> str:
    size = [count(model.parameters, "parameter")] if model.layers else []
    return ", ".join([model.type, *size, model.loss.type, f"{model.optimizer.type} at {model.optimizer.lr:g}"])


def _settings(layer: Layer) -> str:
    parts = []
    if layer.kernel:
        parts.append(shape_text(layer.kernel))
    if layer.stride and layer.stride != (1, 1):
        parts.append(f"stride {shape_text(layer.stride)}")
    if layer.padding and any(layer.padding):
        parts.append(f"padding {shape_text(layer.padding)}")
    if layer.bounds:
        low, high = layer.bounds
        parts.append(f"{low:g} to {high:g}")
    is_implied = layer.function in ("none", "bounding") or (layer.function == "linear" and layer.type != "dense")
    if not is_implied:
        parts.append(layer.function)
    return ", ".join(parts)
