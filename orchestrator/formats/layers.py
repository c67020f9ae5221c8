"""The layer grammar, and the full layer list that a model type stands for."""

import itertools
from dataclasses import dataclass

from orchestrator.formats import codes

MAX_LAYERS = 1000
MAX_PARAMETERS = 2_000_000_000


@dataclass(frozen=True)
class Layer:
    kind: str
    size: int
    function: str

    @property
    def function_code(self) -> int:
        tables = {"scaling": codes.SCALERS, "dense": codes.ACTIVATIONS, "probabilistic": codes.PROBABILISTIC}
        return tables[self.kind][self.function]


def parse_sizes(text: str) -> tuple[int, ...]:
    """Read `64,32,10`: the input width, then each dense layer's output width."""
    items = [item.strip() for item in text.split(",")]
    for item in items:
        if not (item.isascii() and item.isdigit() and len(item) < 10 and int(item) > 0):
            raise ValueError(f"'{item[:40]}' is not a layer width")
    sizes = tuple(map(int, items))
    if len(sizes) < 2:
        raise ValueError("a model needs an input width and an output width")
    if len(sizes) > MAX_LAYERS or parameter_count(sizes) > MAX_PARAMETERS:
        raise ValueError(f"a model may have at most {MAX_LAYERS:,} layers and {MAX_PARAMETERS:,} parameters")
    return sizes


def parameter_count(sizes: tuple[int, ...]) -> int:
    return sum((inputs + 1) * outputs for inputs, outputs in itertools.pairwise(sizes))


def classifier_layers(sizes: tuple[int, ...]) -> list[Layer]:
    inputs, *hidden, outputs = sizes
    body = [Layer("scaling", inputs, "mean_std"), *(Layer("dense", size, "relu") for size in hidden)]
    if outputs == 1:
        return [*body, Layer("dense", 1, "logistic")]
    return [*body, Layer("dense", outputs, "linear"), Layer("probabilistic", outputs, "softmax")]
