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
_TAKES = {
    "conv": {"kernel", "stride", "padding"},
    "pooling": {"kernel", "stride", "padding"},
    "bounding": {"bounds"},
}


class LayerMistake(Exception):
    def __init__(self, index: int, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.index, self.cause, self.fix = index, cause, fix


@dataclass
class Step:
    """A layer whose type is settled. `index` is the place of the written layer that it is, or stands beside."""

    index: int
    type: str
    written: LayerSpec
    function: str | None = None

    def mistake(self, cause: str, fix: str) -> LayerMistake:
        return LayerMistake(self.index, f"layer {self.index + 1} ({self.type}) {cause}", fix)


def plan_layers(written: list[LayerSpec], kind: ModelType) -> list[Step]:
    steps = _typed(written, kind)
    for step in steps:
        _read_function(step)
        given = {key for key in ("kernel", "stride", "padding", "bounds") if getattr(step.written, key)}
        if extra := sorted(given - _TAKES.get(step.type, set())):
            raise step.mistake(f"takes no {extra[0]}", "remove it, or change the layer's type")
    is_scaled_by_type = steps[0].type != "scaling" or not steps[0].function
    _add_before(steps, kind)
    _add_after(steps, kind, is_scaled_by_type)
    for place, step in enumerate(steps):
        step.function = step.function or codes.LAYERS[step.type].default or _default(step, kind, steps[place + 1 :])
    return steps


def _typed(written: list[LayerSpec], kind: ModelType) -> list[Step]:
    steps: list[Step] = []
    lacks_lstm = kind.is_sequential and not any(layer.type in ("lstm", "recurrent") for layer in written)
    for index, layer in enumerate(written):
        found = layer.type
        if found is None and layer.kernel:
            is_conv = index == 0 or layer.size or any(layer.padding or ())
            found = "conv" if is_conv else "pooling"
        elif found is None and (index == 0 or (layer.input and not layer.size)):
            found = "flatten" if index else "scaling"
        elif found is None and lacks_lstm and index < len(written) - 1:
            found, lacks_lstm = "lstm", False
        steps.append(Step(index, found or "dense", layer))
    return steps


def _read_function(step: Step) -> None:
    word, functions = step.written.function, codes.LAYERS[step.type].functions
    if word is None or step.type == "flatten":  # planners write 0 or 1 there, and neither means anything
        return
    step.function = choose(word, functions, coded=True)
    if not step.function:
        raise step.mistake(f"has no function '{word}'", suggest(word, functions, ""))


def _add_before(steps: list[Step], kind: ModelType) -> None:
    first = steps[0]
    shape: Shape | None = first.written.input
    if first.type == "scaling" and first.written.size and not shape:
        shape = (first.written.size,)
    if not shape:
        raise first.mistake("does not say what the model takes", "give it `input`, or start with a scaling layer")
    is_needed = first.type != "conv" or kind.scaler != "none"
    if first.type != "scaling" and is_needed:
        steps.insert(0, Step(0, "scaling", LayerSpec()))
        first.written = first.written.model_copy(update={"input": shape if first.written.kernel else None})
    if len(shape) == 2:  # steps of several series, or a picture with one channel
        is_series = len(steps) > 1 and steps[1].type in ("lstm", "recurrent")
        shape = (shape[0], 1, shape[1]) if is_series else (*shape, 1)
    steps[0].written = steps[0].written.model_copy(update={"input": shape})
    if kind.reads_tokens and not any(step.type == "embedding" for step in steps):
        steps.insert(1, Step(0, "embedding", LayerSpec(size=EMBEDDING_WIDTH)))
    if steps[0].type == "scaling" and steps[0].written.size not in (None, math.prod(shape)):
        raise first.mistake(f"has the size {first.written.size}, and the input {math.prod(shape)}", "give only one")


def _add_after(steps: list[Step], kind: ModelType, is_scaled_by_type: bool) -> None:
    """What is written stands: an output layer that names its function gets no softmax."""
    last = steps[-1]
    if last.type != "dense":
        return
    if kind.predicts in (codes.CLASSES, codes.TOKENS) and last.function in (None, "linear"):
        if last.written.size == 1 and not last.function:
            last.function = "logistic"
        else:
            steps.append(Step(last.index, "probabilistic", LayerSpec()))
    elif kind.predicts in (codes.VALUES, codes.INPUTS) and is_scaled_by_type:
        steps.append(Step(last.index, "unscaling", LayerSpec()))


def _default(step: Step, kind: ModelType, later: list[Step]) -> str | None:
    if step.type == "scaling":
        return kind.scaler if step.index == 0 and not any(each.type == "embedding" for each in later) else "none"
    if step.type == "probabilistic":
        return None  # its width decides
    is_hidden = any(each.type in ("dense", "conv", "lstm", "recurrent") for each in later) or any(
        each.type == "probabilistic" and each.written.size not in (None, step.written.size) for each in later
    )
    return kind.activation if is_hidden else "linear"
