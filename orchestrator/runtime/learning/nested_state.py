"""Tensors, numbers and text in nested containers, as the flat tensors of a checkpoint. Nothing is pickled."""

import json
from collections import Counter, OrderedDict
from typing import Any

import numpy
import torch
from torch import Tensor

from orchestrator.runtime.optimizers.first_order import Tensors

_OUTLINE = "outline"  # JSON, in which each tensor is the name that it is kept under
_SEQUENCES = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}
_MAPPINGS = {kind.__name__: kind for kind in (dict, OrderedDict, Counter)}


class Unsavable(Exception):
    """Its text says what kind of value would not come back as it was."""


def to_tensors(state: object) -> Tensors:
    tensors: Tensors = {}

    def outline(value: object) -> object:
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if isinstance(value, dict) and kind in _MAPPINGS.values():
            return [kind.__name__, [[outline(key), outline(item)] for key, item in value.items()]]
        if isinstance(value, list | tuple | set | frozenset) and kind in _SEQUENCES.values():
            return [kind.__name__, [outline(item) for item in value]]
        name = str(len(tensors))
        if isinstance(value, Tensor) and not value.requires_grad and not value.is_sparse:
            tensors[name] = value
            return ["tensor", name]
        if isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "bif":
            tensors[name] = torch.from_numpy(numpy.array(value))
            return ["array" if isinstance(value, numpy.ndarray) else "scalar", name]
        is_tensor = isinstance(value, Tensor)
        raise Unsavable(
            "a tensor that is sparse or requires a gradient" if is_tensor else f"a value of the type {kind.__name__}"
        )

    text = json.dumps(outline(state))
    return tensors | {_OUTLINE: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}


def from_tensors(tensors: Tensors) -> Any:
    def value_of(outline: Any) -> Any:
        if not isinstance(outline, list):
            return outline
        kind, content = outline
        if kind in _MAPPINGS:
            return _MAPPINGS[kind]({value_of(key): value_of(item) for key, item in content})
        if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(value_of, content))
        tensor = tensors[content].clone()
        if kind == "tensor":
            return tensor
        return tensor.numpy() if kind == "array" else tensor.numpy()[()]

    return value_of(json.loads(tensors[_OUTLINE].cpu().numpy().tobytes()))
