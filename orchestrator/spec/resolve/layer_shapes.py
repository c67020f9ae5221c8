"""Work out every layer's shape and parameters, and check that each fits the one before."""

import math

from orchestrator.domain.layers import Layer, Pair, Shape, recurrent_parameters, shape_text
from orchestrator.spec.resolve.layer_plan import LayerMistake, Step
from orchestrator.spec.schema.layer import LayerSpec

MAX_PARAMETERS = 2_000_000_000
MAX_WIDTH = 1 << 28
_RECURRENT = ("lstm", "recurrent")
_MAY_FOLLOW = {"probabilistic": (), "unscaling": ("bounding",), "bounding": ()}


def shape_layers(steps: list[Step], vocabulary: int) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    shape = steps[0].written.input
    assert shape
    for place, step in enumerate(steps):
        if layers and step.type not in _MAY_FOLLOW.get(layers[-1].type, (step.type,)):
            raise step.mistake(f"follows a {layers[-1].type} layer, which ends a model", "move or remove one of them")
        if len(shape) > 1 and step.type in ("dense", "probabilistic", "unscaling", "bounding"):
            shape = (math.prod(shape),)
            layers.append(Layer("flatten", "none", layers[-1].output, shape))
            if layers[-2].kernel and _stands_for_flatten(step, shape[0], steps[place + 1 :]):
                continue
        layers.append(_layer(step, _input(step, shape), layers, steps[place + 1 :], vocabulary))
        shape = layers[-1].output
        if math.prod(shape) > MAX_WIDTH or sum(layer.parameters for layer in layers) > MAX_PARAMETERS:
            cause = f"takes the model past {MAX_PARAMETERS:,} parameters, or {MAX_WIDTH:,} values in a layer"
            raise step.mistake(cause, "make it smaller")
    if not any(layer.parameters for layer in layers):
        raise LayerMistake(0, "the model has no weights", "give an input width and an output width, as in 64,10")
    if len(shape) > 1:
        layers.append(Layer("flatten", "none", shape, (math.prod(shape),)))
    return tuple(layers)


def _stands_for_flatten(step: Step, width: int, later: list[Step]) -> bool:
    """In a size string without types, the flatten after conv or pooling is written as 1 or as its width."""
    is_plain = bool(step.written.is_bare and not step.written.type and not step.written.function)
    return is_plain and step.written.size in (1, width) and any(each.written.size for each in later)


def _input(step: Step, given: Shape) -> Shape:
    stated = step.written.input
    if stated is None:
        return given
    if step.written.kernel or len(stated) > 1:
        stated = (*stated, 1, 1)[:3]
    is_reshaping = len(given) == 1 and step.type in ("conv", "pooling", *_RECURRENT) and math.prod(stated) == given[0]
    if stated != given and not is_reshaping:
        cause = f"takes {shape_text(stated)}, but the layer before gives {shape_text(given)}"
        raise step.mistake(cause, f"make its input {shape_text(given)}, or change the layers before it")
    return stated


def _layer(step: Step, shape: Shape, before: list[Layer], later: list[Step], vocabulary: int) -> Layer:
    written, width, function = step.written, math.prod(shape), str(step.function)
    if step.type in ("conv", "pooling"):
        return _window(step, shape)
    if step.type == "probabilistic":
        size = written.size or width
        # After a linear layer of its own width, more weights would add nothing.
        is_bare = (before[-1].type, before[-1].function, width) == ("dense", "linear", size)
        function = step.function or ("softmax" if size > 1 else "logistic")
        if size == 1 and function in ("softmax", "competitive"):
            raise step.mistake(f"has one output, so its {function} is always 1", "use logistic or binary")
        return Layer(step.type, function, shape, (size,), 0 if is_bare else (width + 1) * size)
    if step.type in ("scaling", "unscaling", "bounding", "flatten"):
        return _weightless(step, shape, is_first=not before)
    if not written.size:
        raise step.mistake("has no size", "add `size`")
    if step.type == "dense":
        return Layer(step.type, function, shape, (written.size,), (width + 1) * written.size)
    if step.type == "embedding":
        if any(layer.function != "none" for layer in before):
            raise step.mistake("needs token ids as they are", "put it first, with no scaling")
        return Layer(step.type, function, shape, (width, 1, written.size), vocabulary * written.size)
    passes_steps = bool(later) and later[0].type in (*_RECURRENT, "conv", "pooling")
    parameters = recurrent_parameters(step.type, width // shape[0], written.size)
    return Layer(
        step.type, function, shape, (shape[0], 1, written.size) if passes_steps else (written.size,), parameters
    )


def _weightless(step: Step, shape: Shape, is_first: bool) -> Layer:
    written, width = step.written, math.prod(shape)
    if written.size not in (None, width, 1 if step.type == "flatten" else width):
        cause = f"has the width {written.size}, but the layer before gives {shape_text(shape)}"
        raise step.mistake(cause, f"make it {width}")
    if step.type == "scaling" and not is_first and step.function != "none":
        raise step.mistake("has no data to take its statistics from", "make it the first layer, or its function none")
    bounds = (written.bounds[0], written.bounds[1]) if written.bounds else None
    if bounds and bounds[0] >= bounds[1]:
        raise step.mistake("has a low bound that is not below its high one", "write [low, high]")
    return Layer(step.type, str(step.function), shape, (width,) if step.type == "flatten" else shape, bounds=bounds)


def _window(step: Step, shape: Shape) -> Layer:
    written, is_conv = step.written, step.type == "conv"
    if not written.kernel:
        raise step.mistake("has no kernel", "add `kernel`, or write its size as in 28x28x1k5x5x1x6s1")
    if not is_conv and written.size:
        raise step.mistake("has filters, which only conv takes", "give its kernel as rows x columns alone")
    shape = (*shape, 1, 1)[:3]
    kernel, stride = written.kernel, written.stride or ((1, 1) if is_conv else written.kernel)
    padding = _padding(step, written, kernel) if is_conv else (0, 0)
    rows, columns = ((shape[axis] + 2 * padding[axis] - kernel[axis]) // stride[axis] + 1 for axis in (0, 1))
    if min(rows, columns) < 1:
        cause = f"has a kernel of {shape_text(kernel)}, but the layer before gives only {shape_text(shape)}"
        raise step.mistake(cause, "make the kernel smaller")
    filters = (written.size or 1) if is_conv else shape[2]
    output = shape if step.function == "none" else (rows, columns, filters)
    parameters = (math.prod(kernel) * shape[2] + 1) * filters if is_conv else 0
    return Layer(step.type, str(step.function), shape, output, parameters, kernel, stride, padding)


def _padding(step: Step, written: LayerSpec, kernel: Pair) -> Pair:
    if not isinstance(written.padding, str):
        return written.padding or (0, 0)
    if not all(side % 2 for side in kernel):
        raise step.mistake("cannot pad a kernel of even size alike on both sides", "give `padding` as a number")
    return kernel[0] // 2, kernel[1] // 2
