"""Fill in what a model leaves unsaid about its layers: their types, their functions, and those that its type adds."""

import math
from dataclasses import dataclass

from orchestrator.domain import codes
from orchestrator.domain.codes import ModelType
from orchestrator.domain.layers import Shape
from orchestrator.spec.document import suggest
from orchestrator.spec.schema.fields import choose
from orchestrator.spec.schema.layer import LayerSpec

EMBEDDING_WIDTH = 32
RECURRENT = ("lstm", "recurrent")
_TAKES = {
    "conv": {"kernel", "stride", "padding"},
    "pooling": {"kernel", "stride", "padding"},
    "scaling": {"bounds"},
    "unscaling": {"bounds"},
    "bounding": {"bounds"},
}


class LayerMistake(Exception):
    def __init__(self, index: int, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.index = index
        self.cause = cause
        self.fix = fix


@dataclass
class PlannedLayer:
    """A layer whose type is settled, but not yet its shape."""

    index: int  # among the written layers; one that the model's type adds has the index of its neighbour
    type: str
    written: LayerSpec
    function: str | None = None

    def mistake(self, cause: str, fix: str) -> LayerMistake:
        return LayerMistake(self.index, f"layer {self.index + 1} ({self.type}) {cause}", fix)


def plan_layers(written: list[LayerSpec], model_type: ModelType) -> list[PlannedLayer]:
    plan = _infer_types(written, model_type)
    for planned in plan:
        _read_function(planned)
        given = {key for key in ("kernel", "stride", "padding", "bounds") if getattr(planned.written, key)}
        if extra := given - _TAKES.get(planned.type, set()):
            raise planned.mistake(f"takes no {min(extra)}", "remove it, or change the layer's type")
        if planned.written.bounds and planned.type != "bounding":
            if planned.function not in (None, "min_max"):
                raise planned.mistake(f"has bounds, which are for min_max, not {planned.function}", "remove one")
            planned.function = "min_max"
    is_scaled_by_type = plan[0].type != "scaling" or not plan[0].function
    _add_input_layers(plan, model_type)
    _add_output_layers(plan, model_type, is_scaled_by_type)
    for place, planned in enumerate(plan):
        if not planned.function:
            planned.function = _default_function(planned, model_type, later=plan[place + 1 :])
    return plan


def _infer_types(written: list[LayerSpec], model_type: ModelType) -> list[PlannedLayer]:
    plan: list[PlannedLayer] = []
    lacks_lstm = model_type.is_sequential and not any(layer.type in RECURRENT for layer in written)
    for index, layer in enumerate(written):
        if layer.type:
            layer_type = layer.type
        elif layer.kernel:
            is_conv = index == 0 or layer.size or any(layer.padding or ())
            layer_type = "conv" if is_conv else "pooling"
        elif index == 0:
            layer_type = "scaling"
        elif layer.input and not layer.size:
            layer_type = "flatten"
        elif lacks_lstm and index < len(written) - 1:
            layer_type = "lstm"
            lacks_lstm = False
        else:
            layer_type = "dense"
        plan.append(PlannedLayer(index, layer_type, layer))
    return plan


def _read_function(planned: PlannedLayer) -> None:
    word = planned.written.function
    functions = codes.LAYERS[planned.type].functions
    if (
        word is None or planned.type == "flatten"
    ):  # Nerlnet's planner writes 0 or 1 for flatten, and means nothing by it.
        return
    planned.function = choose(word, functions, coded=True)
    if not planned.function:
        raise planned.mistake(f"has no function '{word}'", suggest(word, functions, ""))


def _add_input_layers(plan: list[PlannedLayer], model_type: ModelType) -> None:
    """Add scaling and an embedding where they are missing, and give the first layer the full shape of the input."""
    first = plan[0]
    shape: Shape | None = first.written.input
    if first.type == "scaling" and first.written.size and not shape:
        shape = (first.written.size,)
    if not shape:
        raise first.mistake("does not say what the model takes", "give it `input`, or start with a scaling layer")
    # A first conv layer can state the input itself, so it gets a scaling layer only if there is scaling to do.
    needs_scaling = first.type != "conv" or model_type.scaler != "none"
    if first.type != "scaling" and needs_scaling:
        plan.insert(0, PlannedLayer(0, "scaling", LayerSpec()))
        first.written = first.written.model_copy(update={"input": shape if first.written.kernel else None})
    if len(shape) == 2:  # steps of several series, or a picture with one channel
        is_series = len(plan) > 1 and plan[1].type in RECURRENT
        shape = (shape[0], 1, shape[1]) if is_series else (*shape, 1)
    plan[0].written = plan[0].written.model_copy(update={"input": shape})
    if model_type.reads_tokens and not any(planned.type == "embedding" for planned in plan):
        plan.insert(1, PlannedLayer(0, "embedding", LayerSpec(size=EMBEDDING_WIDTH)))
    if plan[0].type == "scaling" and plan[0].written.size not in (None, math.prod(shape)):
        raise first.mistake(f"has the size {first.written.size}, and the input {math.prod(shape)}", "give only one")


def _add_output_layers(plan: list[PlannedLayer], model_type: ModelType, is_scaled_by_type: bool) -> None:
    """Add a softmax or unscaling after a last dense layer. One with an activation of its own gets no softmax."""
    last = plan[-1]
    if last.type != "dense":
        return
    if model_type.predicts in (codes.CLASSES, codes.TOKENS) and last.function in (None, "linear"):
        if last.written.size == 1 and not last.function:
            last.function = "logistic"
        else:
            plan.append(PlannedLayer(last.index, "probabilistic", LayerSpec()))
    elif model_type.predicts in (codes.VALUES, codes.INPUTS) and is_scaled_by_type:
        plan.append(PlannedLayer(last.index, "unscaling", LayerSpec()))


def _default_function(planned: PlannedLayer, model_type: ModelType, later: list[PlannedLayer]) -> str | None:
    if fixed := codes.LAYERS[planned.type].default:
        return fixed
    if planned.type == "scaling":
        takes_token_ids = any(each.type == "embedding" for each in later)
        return model_type.scaler if planned.index == 0 and not takes_token_ids else "none"
    if planned.type == "probabilistic":
        return None  # Its width decides, once that is known.
    feeds_weights = any(each.type in ("dense", "conv", *RECURRENT) for each in later)
    # A probabilistic layer of another width has weights of its own.
    feeds_other_width = any(
        each.type == "probabilistic" and each.written.size not in (None, planned.written.size) for each in later
    )
    is_hidden = feeds_weights or feeds_other_width
    return model_type.activation if is_hidden else "linear"
