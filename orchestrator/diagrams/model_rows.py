"""What a picture of a model shows, whatever it is drawn in."""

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
        return [Row("input", "", "a row", 0), Row("module", model.task.reference, "known when it runs", 0)]
    if model.foreign:
        made_by = model.foreign.factory or str(model.foreign.torchscript)
        given = Row("input", "", shape_text(model.foreign.input or ()) or "a row", 0)
        return [given, Row("module", made_by, "known when it runs", 0)]
    rows = [Row("input", "", shape_text(model.layers[0].input), 0)]
    shown = (layer for layer in model.layers if layer.function != "none" or layer.type == "flatten")
    return rows + [Row(each.type, _settings(each), shape_text(each.output), each.parameters) for each in shown]


def model_summary(model: Model) -> str:
    size = [count(model.parameters, "parameter")] if model.layers else []
    return ", ".join([model.type, *size, model.loss.type, f"{model.optimizer.type} at {model.optimizer.lr:g}"])


def _settings(layer: Layer) -> str:
    parts = [shape_text(layer.kernel)] if layer.kernel else []
    parts += [f"stride {shape_text(layer.stride)}"] if layer.stride and layer.stride != (1, 1) else []
    parts += [f"padding {shape_text(layer.padding)}"] if layer.padding and any(layer.padding) else []
    parts += ["{:g} to {:g}".format(*layer.bounds)] if layer.bounds else []
    is_plain = layer.function in ("none", "bounding") or (layer.function == "linear" and layer.type != "dense")
    return ", ".join(parts if is_plain else [*parts, layer.function])
