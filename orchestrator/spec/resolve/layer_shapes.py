"""Work out every layer's shape and parameters, and check that each fits the one before."""

import math

from orchestrator.domain.layers import Layer, Pair, Shape, recurrent_parameters, shape_text
from orchestrator.spec.resolve.layer_plan import RECURRENT, LayerMistake, PlannedLayer

MAX_PARAMETERS = 2_000_000_000
MAX_WIDTH = 1 << 28
# The layers that end a model, with the few that may still follow each.
_MAY_FOLLOW = {"probabilistic": (), "unscaling": ("bounding",), "bounding": ()}


def shape_layers(plan: list[PlannedLayer], vocabulary: int) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    shape = plan[0].written.input
    assert shape
    for place, planned in enumerate(plan):
        later = plan[place + 1 :]
        previous = layers[-1] if layers else None
        if previous and previous.type in _MAY_FOLLOW and planned.type not in _MAY_FOLLOW[previous.type]:
            raise planned.mistake(f"follows a {previous.type} layer, which ends a model", "move or remove one of them")
        if len(shape) > 1 and planned.type in ("dense", "probabilistic", "unscaling", "bounding"):
            assert previous  # A model starts with scaling or conv.
            shape = (math.prod(shape),)
            layers.append(Layer("flatten", "none", previous.output, shape))
            if previous.kernel and _stands_for_flatten(planned, shape[0], later):
                continue
        layers.append(_layer(planned, _input(planned, shape), layers, later, vocabulary))
        shape = layers[-1].output
        if math.prod(shape) > MAX_WIDTH or sum(layer.parameters for layer in layers) > MAX_PARAMETERS:
            cause = f"takes the model past {MAX_PARAMETERS:,} parameters, or {MAX_WIDTH:,} values in a layer"
            raise planned.mistake(cause, "make it smaller")
    if not any(layer.parameters for layer in layers):
        raise LayerMistake(0, "the model has no weights", "give an input width and an output width, as in 64,10")
    if len(shape) > 1:
        layers.append(Layer("flatten", "none", shape, (math.prod(shape),)))
    return tuple(layers)


def _stands_for_flatten(planned: PlannedLayer, width: int, later: list[PlannedLayer]) -> bool:
    """In a size string without types, the flatten after conv or pooling is written as 1 or as its width."""
    is_plain = bool(planned.written.is_bare and not planned.written.type and not planned.written.function)
    return is_plain and planned.written.size in (1, width) and any(each.written.size for each in later)


def _as_image(shape: Shape) -> Shape:
    """Rows, columns and channels. Those that are not given are 1."""
    return (*shape, 1, 1)[:3]


def _input(planned: PlannedLayer, given: Shape) -> Shape:
    """What the layer takes. It may state a shape of its own to fold a flat input into."""
    stated = planned.written.input
    if stated is None:
        return given
    if planned.written.kernel or len(stated) > 1:
        stated = _as_image(stated)
    is_reshaping = len(given) == 1 and planned.type in ("conv", "pooling", *RECURRENT) and math.prod(stated) == given[0]
    if stated != given and not is_reshaping:
        cause = f"takes {shape_text(stated)}, but the layer before gives {shape_text(given)}"
        raise planned.mistake(cause, f"make its input {shape_text(given)}, or change the layers before it")
    return stated


def _layer(
    planned: PlannedLayer, shape: Shape, before: list[Layer], later: list[PlannedLayer], vocabulary: int
) -> Layer:
    written = planned.written
    width = math.prod(shape)
    function = str(planned.function)
    if planned.type in ("conv", "pooling"):
        return _conv_or_pooling(planned, shape)
    if planned.type == "probabilistic":
        return _probabilistic(planned, shape, previous=before[-1])
    if planned.type in ("scaling", "unscaling", "bounding", "flatten"):
        return _weightless(planned, shape, is_first=not before)
    if not written.size:
        raise planned.mistake("has no size", "add `size`")
    if planned.type == "dense":
        return Layer(planned.type, function, shape, (written.size,), (width + 1) * written.size)
    if planned.type == "embedding":
        if any(layer.function != "none" for layer in before):
            raise planned.mistake("needs token ids as they are", "put it first, with no scaling")
        return Layer(planned.type, function, shape, (width, 1, written.size), vocabulary * written.size)
    # A recurrent layer gives every step of the sequence if the next layer can take that, and otherwise only the last.
    sequence_length = shape[0]
    gives_sequence = bool(later) and later[0].type in (*RECURRENT, "conv", "pooling")
    output = (sequence_length, 1, written.size) if gives_sequence else (written.size,)
    parameters = recurrent_parameters(planned.type, width // sequence_length, written.size)
    return Layer(planned.type, function, shape, output, parameters)


def _probabilistic(planned: PlannedLayer, shape: Shape, previous: Layer) -> Layer:
    width = math.prod(shape)
    size = planned.written.size or width
    function = planned.function or ("softmax" if size > 1 else "logistic")
    if size == 1 and function in ("softmax", "competitive"):
        raise planned.mistake(f"has one output, so its {function} is always 1", "use logistic or binary")
    # After a linear layer of its own width, more weights would add nothing.
    follows_logits = previous.type == "dense" and previous.function == "linear" and width == size
    parameters = 0 if follows_logits else (width + 1) * size
    return Layer(planned.type, function, shape, (size,), parameters)


def _weightless(planned: PlannedLayer, shape: Shape, is_first: bool) -> Layer:
    written = planned.written
    width = math.prod(shape)
    is_flatten = planned.type == "flatten"
    if written.size not in (None, width) and not (is_flatten and written.size == 1):
        cause = f"has the width {written.size}, but the layer before gives {shape_text(shape)}"
        raise planned.mistake(cause, f"make it {width}")
    if planned.type == "scaling" and not is_first and planned.function != "none":
        raise planned.mistake(
            "has no data to take its statistics from", "make it the first layer, or its function none"
        )
    bounds = (written.bounds[0], written.bounds[1]) if written.bounds else None
    if bounds and bounds[0] >= bounds[1]:
        raise planned.mistake("has a low bound that is not below its high one", "write [low, high]")
    output = (width,) if is_flatten else shape
    return Layer(planned.type, str(planned.function), shape, output, bounds=bounds)


def _conv_or_pooling(planned: PlannedLayer, shape: Shape) -> Layer:
    written = planned.written
    is_conv = planned.type == "conv"
    if not written.kernel:
        raise planned.mistake("has no kernel", "add `kernel`, or write its size as in 28x28x1k5x5x1x6s1")
    if not is_conv and written.size:
        raise planned.mistake("has filters, which only conv takes", "give its kernel as rows x columns alone")
    shape = _as_image(shape)
    channels = shape[2]
    kernel = written.kernel
    stride = written.stride or ((1, 1) if is_conv else kernel)
    padding = _padding(planned, kernel) if is_conv else (0, 0)
    rows, columns = ((shape[axis] + 2 * padding[axis] - kernel[axis]) // stride[axis] + 1 for axis in (0, 1))
    if min(rows, columns) < 1:
        cause = f"has a kernel of {shape_text(kernel)}, but the layer before gives only {shape_text(shape)}"
        raise planned.mistake(cause, "make the kernel smaller")
    filters = (written.size or 1) if is_conv else channels
    output = shape if planned.function == "none" else (rows, columns, filters)
    parameters = (math.prod(kernel) * channels + 1) * filters if is_conv else 0
    return Layer(planned.type, str(planned.function), shape, output, parameters, kernel, stride, padding)


def _padding(planned: PlannedLayer, kernel: Pair) -> Pair:
    padding = planned.written.padding
    if not isinstance(padding, str):  # The only word that is left is `same`.
        return padding or (0, 0)
    if not all(side % 2 for side in kernel):
        raise planned.mistake("cannot pad a kernel of even size alike on both sides", "give `padding` as a number")
    return kernel[0] // 2, kernel[1] // 2
