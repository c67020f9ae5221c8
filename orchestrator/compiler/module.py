"""Generate a model's PyTorch module."""

import itertools
import json
from collections import Counter
from collections.abc import Iterator

from orchestrator.domain import codes
from orchestrator.domain.layers import Layer, Shape, shape_text
from orchestrator.domain.model import Model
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

Part = tuple[str, str]  # a name for it, and the code that makes it


def generate_module(model: Model, template: str = "model.py.j2") -> bytes:
    body, head = (_foreign(model), []) if model.foreign else _parts(model)
    repeats, seen = Counter(name for name, _ in body), Counter[str]()
    for index, (name, code) in enumerate(body):
        seen[name] += 1
        body[index] = f"{name}{seen[name]}" if repeats[name] > 1 else name, code
    shapes = [*(layer.input for layer in model.layers[:1]), *(layer.output for layer in model.layers)]
    return render(
        template,
        model=model,
        body=body,
        head=head,
        uses={code.partition("(")[0] for _, code in (*body, *head)},
        shapes=[shape_text(shape) for shape, _ in itertools.groupby(shapes)],
        classifies=model.predicts in (None, codes.CLASSES, codes.TOKENS),
    )


def _foreign(model: Model) -> list[Part]:
    assert model.foreign
    shape = model.foreign.input or ()
    parts = [("shape", f"nn.Unflatten(1, {shape})")] if len(shape) > 1 else []
    if model.foreign.torchscript:
        return [*parts, ("net", 'torch.jit.load(Path(__file__).with_suffix(".pt"), map_location="cpu")')]
    arguments = json.loads(model.foreign.arguments)
    return [*parts, ("net", f"build(**{arguments!r})" if arguments else "build()")]


def _parts(model: Model) -> tuple[list[Part], list[Part]]:
    body: list[Part] = []
    head: list[Part] = []
    shape: Shape = (model.inputs or 0,)
    for layer in model.layers:
        if layer.type in ("unscaling", "bounding"):
            head += _make(layer, model)
            continue
        is_shaping = len(shape) == 1 and len(layer.input) > 1
        body += [("shape", f"nn.Unflatten(1, {layer.input})")] if is_shaping else []
        turned = [("channels", "ChannelsFirst()")] if is_shaping else []
        made = list(_make(layer, model))
        body += [*made, *turned] if layer.type == "scaling" else [*turned, *made]
        if layer.function in _FUNCTIONS:
            body.append((layer.function, _FUNCTIONS[layer.function]))
        shape = layer.output
    if model.head in ("softmax", "logistic"):
        head.insert(0, body.pop())
    return body, head


def _make(layer: Layer, model: Model) -> Iterator[Part]:
    inputs, outputs, kind = layer.input[-1], layer.output[-1], layer.type
    if layer.function == "none" and kind != "flatten":
        return
    if kind in ("scaling", "unscaling"):
        name = {"scaling": "scale", "unscaling": "unscale"}[kind]
        yield name, f"Log{name.title()}()" if layer.function == "log" else f"{name.title()}({inputs})"
    elif kind == "bounding":
        yield "bound", f"Bound({', '.join(map(repr, (inputs, *(layer.bounds or ()))))})"
    elif kind == "flatten":
        yield kind, "nn.Flatten()"
    elif kind == "embedding":
        yield kind, f"Embedding({model.vocabulary}, {outputs})"
    elif kind == "conv":
        yield kind, f"nn.Conv2d({inputs}, {outputs}, {layer.kernel}, stride={layer.stride}, padding={layer.padding})"
    elif kind == "pooling":
        yield kind, f"nn.{'Max' if layer.function == 'max' else 'Avg'}Pool2d({layer.kernel}, stride={layer.stride})"
    elif layer.is_recurrent:
        width = layer.input[1] * inputs if len(layer.input) > 1 else 1
        cell = f"nn.{'LSTM' if kind == 'lstm' else 'RNN'}({width}, {outputs}, batch_first=True)"
        yield kind, f"Recurrent({cell}, keeps_steps={len(layer.output) > 1})"
    elif layer.parameters:
        yield "dense", f"nn.Linear({inputs}, {outputs})"
