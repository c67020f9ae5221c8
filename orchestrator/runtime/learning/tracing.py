"""Follow a batch's rows through a task's `preprocess`, which may reorder, drop or repeat them.

Values cannot tell where a row went, since the hook may change them all. So the PyTorch calls that it makes are watched,
and a tensor has known rows only if every call that led to it is known to keep or to pick rows.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from orchestrator.runtime.learning.batch import Batch

_BY_ELEMENT = {
    *("add", "radd", "iadd", "sub", "rsub", "isub", "mul", "rmul", "imul", "neg", "pow", "rpow", "ipow", "square"),
    *("div", "rdiv", "idiv", "truediv", "rtruediv", "itruediv", "floordiv", "floor_divide", "mod", "remainder"),
    *("abs", "sign", "sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tanh", "sigmoid", "relu"),
    *("round", "floor", "ceil", "clamp", "clip", "clamp_min", "clamp_max", "minimum", "maximum", "nan_to_num"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and", "or", "invert", "where", "masked_fill"),
}
_BY_FIRST_ARGUMENT = {
    *("to", "cpu", "cuda", "type", "float", "double", "half", "long", "int", "bool", "as_tensor"),
    *("clone", "detach", "contiguous", "view", "reshape", "flatten", "squeeze", "unsqueeze", "one_hot"),
}


class _Trace(NamedTuple):
    tensor: Tensor  # held, so that no other gets its id
    values: Tensor  # a copy, since NumPy or a view can change it unseen
    rows: Tensor


class RowTracer:
    """Wraps a `preprocess`. Its arguments and results are the user's own, and may be anything."""

    def __init__(self, preprocess: Callable[[Batch], Any]) -> None:
        self._preprocess = preprocess
        self.rows: Tensor | None = None  # for each row of the latest result, its index in the batch, if known

    def __call__(self, batch: Batch) -> Any:
        watch = _Watch(batch)
        with watch:
            shaped = self._preprocess(batch)
        is_pair = isinstance(shaped, tuple) and len(shaped) == 2
        self.rows = _agreed([watch.rows_of_result(each) for each in shaped]) if is_pair else None
        return shaped


class _Watch(TorchFunctionMode):
    def __init__(self, batch: Batch) -> None:
        super().__init__()
        self._traces: dict[int, _Trace] = {}
        for tensor in batch:
            self._note(tensor, torch.arange(len(tensor)))

    def __torch_function__(self, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(call, "__name__", "").strip("_")
        kwargs = kwargs or {}
        if name in ("setitem", "copy") and isinstance(args[-1], Tensor) and args[-1].dim():
            self._traces.pop(id(args[0]), None)
        is_known = name in _BY_ELEMENT or name in _BY_FIRST_ARGUMENT or name in ("getitem", "flip", "index_select")
        inputs = (*args, *kwargs.values()) if is_known else ()
        before = [self._rows(each) for each in inputs]  # The call may work in place, so this comes first.
        result = call(*args, **kwargs)
        if isinstance(result, Tensor) and any(rows is not None for rows in before):
            self._note(result, _follow(name, inputs, before, result))
        return result

    def rows_of_result(self, result: object) -> Tensor | None:
        """A hook may hand back a tensor's memory as a NumPy array, or as a tensor made from one."""
        if id(result) in self._traces:
            return self._rows(result)
        if not isinstance(result, Tensor) and not hasattr(result, "__array_interface__"):
            return None
        memory = _memory(torch.as_tensor(result))
        same = (each.tensor for each in self._traces.values() if _memory(each.tensor) == memory)
        return self._rows(next(same, None))

    def _rows(self, value: object) -> Tensor | None:
        trace = self._traces.get(id(value))
        return trace.rows if trace and torch.equal(trace.tensor, trace.values) else None

    def _note(self, tensor: Tensor, rows: Tensor | None) -> None:
        is_table = tensor.layout == torch.strided and tensor.dim() and tensor.numel()
        if rows is not None and is_table and len(tensor) == len(rows):
            self._traces[id(tensor)] = _Trace(tensor, tensor.detach().clone(), rows)
        else:
            self._traces.pop(id(tensor), None)


def _follow(name: str, inputs: tuple[Any, ...], before: list[Tensor | None], result: Tensor) -> Tensor | None:
    """The rows of a call's result, from those of its inputs."""
    rows = before[0]
    if name in _BY_ELEMENT:  # An input with fewer dimensions is broadcast, so its rows do not count.
        return _agreed([x for x, each in zip(before, inputs, strict=True) if getattr(each, "ndim", 0) == result.dim()])
    if rows is None:
        is_lookup = name == "getitem" and before[1] is not None and inputs[1].dtype == torch.long
        return before[1] if is_lookup else None
    if name == "getitem":
        return _picked(rows, inputs[1])
    if name == "flip":
        sides = [side for each in inputs[1:] for side in (each if isinstance(each, tuple | list) else [each])]
        return rows.flip(0) if any(side % result.dim() == 0 for side in sides) else rows
    if name == "index_select":
        if not isinstance(inputs[1], int):
            return None
        return rows if inputs[1] % result.dim() else _picked(rows, inputs[2])
    return rows


def _picked(rows: Tensor, index: object) -> Tensor | None:
    parts = index if isinstance(index, tuple) else (index,)
    lists = [each for each in parts if not isinstance(each, slice | int | None) and each is not Ellipsis]
    if not parts or len(lists) > 1:
        return None  # Indexing by several lists may put another dimension first.
    if isinstance(parts[0], slice):
        return rows[parts[0]]
    if not lists or lists[0] is not parts[0]:
        return None
    chosen = torch.as_tensor(parts[0]).cpu()
    return rows[chosen] if chosen.dim() == 1 and len(chosen) else None


def _agreed(found: list[Tensor | None]) -> Tensor | None:
    known = [rows for rows in found if rows is not None]
    return known[0] if known and all(torch.equal(rows, known[0]) for rows in known) else None


def _memory(tensor: Tensor) -> tuple[int, torch.Size, tuple[int, ...]]:
    return tensor.data_ptr(), tensor.shape, tensor.stride()
