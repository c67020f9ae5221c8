"""A layer in a spec: an item of a size string, or a mapping."""

import re
from typing import Annotated

from pydantic import BeforeValidator, Field, WithJsonSchema
from pydantic.json_schema import SkipJsonSchema

from orchestrator.domain import codes
from orchestrator.domain.layers import parse_size
from orchestrator.spec.schema.fields import Section, mistake, one_of

MAX_LAYERS = 1000


def _dimensions(value: object, least: int = 1, most: int = 3) -> tuple[int, ...]:
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    items = re.split(r"[xX,]", text.replace(" ", ""))
    if len(items) > most or not all(re.fullmatch(r"[0-9]{1,9}", item) and int(item) >= least for item in items):
        example = "28x28x1" if most > 2 else "3x3"
        fix = f"write up to {most} whole numbers from {least}, as in {example}"
        raise mistake(f"'{text[:40]}' is not a size", fix)
    return tuple(map(int, items))


def _pair(value: object, least: int = 1) -> tuple[int, int]:
    numbers = _dimensions(value, least, most=2)
    return numbers[0], numbers[-1]


def _image(value: object) -> tuple[int, ...]:
    shape = _dimensions(value)
    channels = shape[2] if len(shape) == 3 else 1
    if len(shape) < 2 or channels not in (1, 3) or max(shape) > 4096:
        raise mistake("this is no size for a picture", "write rows x columns up to 4096, and perhaps 1 or 3 channels")
    return shape


def _padding(value: object) -> object:
    word = str(value).casefold()
    if word == "same":
        return word
    if word == "valid":
        return (0, 0)
    return _pair(value, least=0)


_SIZE = WithJsonSchema({"type": ["string", "integer", "array"]})
Pair = Annotated[tuple[int, int], BeforeValidator(_pair), _SIZE]
TensorShape = Annotated[tuple[int, ...], BeforeValidator(lambda value: _dimensions(value, most=6)), _SIZE]
ImageShape = Annotated[tuple[int, ...], BeforeValidator(_image), _SIZE]
LayerType = Annotated[str, *one_of(codes.LAYERS, coded=True)]


class LayerSpec(Section):
    type: LayerType | None = None
    """Inferred when left out."""
    size: int | None = Field(None, ge=1)
    """Its output width; for conv, the number of filters."""
    function: str | None = None
    """Its activation, scaler or kind of pooling."""
    input: Annotated[tuple[int, ...] | None, BeforeValidator(_dimensions), _SIZE] = None
    """A width, or rows x columns x channels. Only the first layer needs it."""
    kernel: Pair | None = None
    """For conv and pooling: 3, or 5x1."""
    stride: Pair | None = None
    """Defaults to 1 for conv, and to the kernel for pooling."""
    padding: Annotated[tuple[int, int] | str | None, BeforeValidator(_padding), _SIZE] = None
    """For conv: valid, same, or the zeros on each side."""
    bounds: list[float] | None = Field(None, min_length=2, max_length=2)
    """For scaling, unscaling and bounding: [low, high], in place of what the training rows have."""
    is_bare: SkipJsonSchema[bool | None] = None  # whether it was written as a number alone


def _layers(value: object) -> object:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list):
        return value
    if len(items) > MAX_LAYERS:
        raise mistake(f"a model has at most {MAX_LAYERS:,} layers", "use fewer")
    try:
        return [item if isinstance(item, dict) else _layer(str(item).strip()) for item in items]
    except ValueError as error:
        raise mistake(str(error), "list the sizes from input to output, as in 64,32,10") from None


def _layer(text: str) -> dict[str, object]:
    """The keys that one item of a size string stands for."""
    if text.casefold() in codes.LAYERS:
        return {"type": text}
    return {**parse_size(text), "is_bare": text.isdecimal() or None}


Layers = Annotated[list[LayerSpec], BeforeValidator(_layers, json_schema_input_type=str | list[LayerSpec | str | int])]
