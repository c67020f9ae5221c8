"""Layers, and the grammar of their sizes: `64`, `28x28x1k5x5x1x6p0s1t1`."""

import math
import re
from dataclasses import dataclass
from typing import TypedDict

Shape = tuple[int, ...]  # a width; or rows, columns and channels. A sequence is steps, 1 and the width of a step
Pair = tuple[int, int]

_NUMBERS = r"\d{1,9}(?:x\d{1,9})*"
_SIZE = re.compile(rf"({_NUMBERS})((?:[kspt]{_NUMBERS})*)", re.ASCII)
_GATES = {"lstm": 4, "recurrent": 1}


@dataclass(frozen=True)
class Layer:
    type: str
    function: str
    input: Shape
    output: Shape
    parameters: int = 0
    kernel: Pair | None = None
    stride: Pair | None = None
    padding: Pair | None = None
    bounds: tuple[float, float] | None = None

    @property
    def is_recurrent(self) -> bool:
        return self.type in _GATES


class SizeKeys(TypedDict, total=False):
    """The keys of a layer's mapping that a size string can give."""

    type: str
    size: int
    input: Shape
    kernel: Pair
    stride: Pair
    padding: Pair


def shape_text(shape: Shape) -> str:
    return "x".join(map(str, shape))


def recurrent_parameters(kind: str, inputs: int, width: int) -> int:
    return _GATES[kind] * width * (inputs + width + 2)


def same_padding(shape: Shape, kernel: Pair, stride: Pair) -> Pair:
    """What `t1` stands for. It keeps the rows and columns whatever the stride."""
    rows, columns = (max(0, (s * (n - 1) - n + k) // 2) for n, k, s in zip(shape, kernel, stride, strict=False))
    return rows, columns


def parse_size(text: str) -> SizeKeys:
    """One item of a size string, as the keys of a layer's mapping. `type` is there when the text shows it."""
    match = _SIZE.fullmatch(text.lower().replace(" ", ""))
    if not match:
        raise ValueError(f"'{text[:40]}' is not a layer width or shape")
    shape = _numbers(match[1])
    found = re.findall(rf"([kspt])({_NUMBERS})", match[2])
    groups = {letter: _numbers(numbers) for letter, numbers in found}
    if len(shape) > 3 or len(groups) < len(found) or 0 in (*shape, *groups.get("k", ()), *groups.get("s", ())):
        raise ValueError(f"'{text[:40]}' has a size of 0, a letter twice or more than three dimensions")
    if not groups:
        return {"size": shape[0]} if len(shape) == 1 else {"input": shape}
    if "k" not in groups:
        raise ValueError(f"'{text[:40]}' has no kernel, such as k3x3")
    return _parse_window(text, (*shape, 1, 1)[:3], groups)


def _parse_window(text: str, shape: Shape, groups: dict[str, Shape]) -> SizeKeys:
    kernel = groups["k"]
    if len(kernel) not in (1, 2, 4) or kernel[2:3] not in ((), shape[2:]):
        raise ValueError(f"the kernel of '{text}' must be rows x columns, or rows x columns x {shape[2]} x filters")
    if groups.get("t") not in (None, (0,), (1,)) or any(math.prod(groups.get(each, ())[2:]) > 1 for each in "sp"):
        raise ValueError(f"in '{text}', t is 0 or 1, and s and p are rows x columns")
    layer: SizeKeys = {"input": shape, "kernel": _pair(kernel)}
    if "s" in groups:
        layer["stride"] = _pair(groups["s"])
    if len(kernel) == 4:
        layer |= {"type": "conv", "size": kernel[3]}
    if groups.get("t") == (1,):
        layer["padding"] = same_padding(shape, layer["kernel"], layer.get("stride", (1, 1)))
    elif "t" not in groups and any(groups.get("p", ())):
        layer["padding"] = _pair(groups["p"])
    return layer


def write_sizes(layers: tuple[Layer, ...]) -> str:
    return ",".join(_write_size(layer, before) for layer, before in zip(layers, (None, *layers), strict=False))


def _write_size(layer: Layer, before: Layer | None) -> str:
    if layer.kernel and layer.stride and layer.padding:
        filters = (layer.input[2], layer.output[2]) if layer.type == "conv" else ()
        padding, mode = (0, 0), "t0" if layer.type == "conv" else ""
        if any(layer.padding):
            is_same = layer.padding == same_padding(layer.input, layer.kernel, layer.stride)
            padding, mode = (padding, "t1") if is_same else (layer.padding, "")
        window = shape_text((*layer.kernel, *filters))
        return f"{shape_text(layer.input)}k{window}p{_pair_text(padding)}s{_pair_text(layer.stride)}{mode}"
    if layer.type == "flatten":
        return "1" if before and before.type == "conv" else shape_text(layer.input)
    return shape_text(layer.input) if layer.type == "scaling" else str(layer.output[-1])


def _numbers(text: str) -> Shape:
    return tuple(map(int, text.split("x")))


def _pair(numbers: Shape) -> Pair:
    return numbers[0], numbers[:2][-1]


def _pair_text(pair: Pair) -> str:
    return str(pair[0]) if pair[0] == pair[1] < 10 else shape_text(pair)  # for stock, only one digit covers both axes
