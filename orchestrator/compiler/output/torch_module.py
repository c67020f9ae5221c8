"""Generate a model's PyTorch module."""

import itertools
import json
from collections import Counter
from typing import NamedTuple

from orchestrator.domain import codes
from orchestrator.domain.layers import Layer, Shape, shape_text
from orchestrator.domain.model import Foreign, Model
from orchestrator.templating import render

_FUNCTIONS = {
    "threshold": "Threshold()",
    "sign": "Sign()",
    "logistic": "nn.Sigmoid()",
    "tanh": "nn.Tanh()",
    "relu": "nn.ReLU()",
    "elu": "nn.ELU()",
    "selu": "nn.SELU()",
    "softplus": "nn.Softplus()",
    "softsign": "nn.Softsign()",
    "hard_sigmoid": "nn.Hardsigmoid()",
    "softmax": "nn.Softmax(dim=1)",
    "binary": "Threshold()",
    "competitive": "Competitive()",
}


class Submodule(NamedTuple):
    name: str
    code: str  # the expression that makes it


def generate_module(model: Model, template: str = "model.py.j2") -> bytes:
    body, head = _body_and_head(model)
    return render(
        template,
        model=model,
        body=_numbered(body),
        head=head,
        uses={each.code.partition("(")[0] for each in (*body, *head)},
        shapes=_shapes(model.layers),
        classifies=model.predicts in (None, codes.CLASSES, codes.TOKENS),
    )


def _numbered(submodules: list[Submodule]) -> list[Submodule]:
    """A name that occurs several times gets a number, as in dense1 and dense2."""
    totals = Counter(each.name for each in submodules)
    seen: Counter[str] = Counter()
    numbered = []
    for name, code in submodules:
        seen[name] += 1
        numbered.append(Submodule(f"{name}{seen[name]}" if totals[name] > 1 else name, code))
    return numbered


def _shapes(layers: tuple[Layer, ...]) -> list[str]:
    """The input's shape, and then each that differs from the one before."""
    if not layers:
        return []
    shapes = [layers[0].input, *(layer.output for layer in layers)]
    return [shape_text(shape) for shape, _ in itertools.groupby(shapes)]


def _wrap_foreign(foreign: Foreign) -> list[Submodule]:
    body = []
    if foreign.input and len(foreign.input) > 1:
        body.append(_unflatten(foreign.input))
    if foreign.torchscript:
        code = 'torch.jit.load(Path(__file__).with_suffix(".pt"), map_location="cpu")'
    elif arguments := json.loads(foreign.arguments):
        code = f"build(**{arguments!r})"
    else:
        code = "build()"
    return [*body, Submodule("net", code)]


def _body_and_head(model: Model) -> tuple[list[Submodule], list[Submodule]]:
    """Losses look at what the body gives. The head turns that into the model's output."""
    if model.foreign:
        return _wrap_foreign(model.foreign), []
    body: list[Submodule] = []
    head: list[Submodule] = []
    is_flat = True
    for layer in model.layers:
        own = _submodules(layer, model)
        if layer.type in ("unscaling", "bounding"):
            head += own
            continue
        if is_flat and len(layer.input) > 1:
            channels_first = Submodule("channels", "ChannelsFirst()")
            body.append(_unflatten(layer.input))
            # Scaling works on the last axis, so it comes while the channels are still there.
            body += [*own, channels_first] if layer.type == "scaling" else [channels_first, *own]
        else:
            body += own
        if layer.function in _FUNCTIONS:
            body.append(Submodule(layer.function, _FUNCTIONS[layer.function]))
        is_flat = len(layer.output) == 1
    if model.head in ("softmax", "logistic"):
        head.insert(0, body.pop())
    return body, head


def _unflatten(shape: Shape) -> Submodule:
    return Submodule("shape", f"nn.Unflatten(1, {shape})")


def _width_and_bounds(layer: Layer) -> str:
    return ", ".join(map(repr, [layer.input[-1], *(layer.bounds or ())]))


def _submodules(layer: Layer, model: Model) -> list[Submodule]:
    """The layer without its activation: one submodule, or none if nothing is left."""
    inputs = layer.input[-1]
    outputs = layer.output[-1]
    if layer.type == "flatten":
        return [Submodule("flatten", "nn.Flatten()")]
    if layer.function == "none":
        return []
    name = layer.type
    match layer.type:
        case "scaling":
            name = "scale"
            code = "LogScale()" if layer.function == "log" else f"Scale({_width_and_bounds(layer)})"
        case "unscaling":
            name = "unscale"
            code = "LogUnscale()" if layer.function == "log" else f"Unscale({_width_and_bounds(layer)})"
        case "bounding":
            name = "bound"
            code = f"Bound({_width_and_bounds(layer)})"
        case "embedding":
            code = f"Embedding({model.vocabulary}, {outputs})"
        case "conv":
            code = f"nn.Conv2d({inputs}, {outputs}, {layer.kernel}, stride={layer.stride}, padding={layer.padding})"
        case "pooling":
            pooling = "MaxPool2d" if layer.function == "max" else "AvgPool2d"
            code = f"nn.{pooling}({layer.kernel}, stride={layer.stride})"
        case "lstm" | "recurrent":
            step_width = layer.input[1] * inputs if len(layer.input) > 1 else 1
            cell_class = "LSTM" if layer.type == "lstm" else "RNN"
            cell = f"nn.{cell_class}({step_width}, {outputs}, batch_first=True)"
            code = f"Recurrent({cell}, keeps_steps={len(layer.output) > 1})"
        case _ if layer.parameters:
            name = "dense"
            code = f"nn.Linear({inputs}, {outputs})"
        case _:
            return []
    return [Submodule(name, code)]
