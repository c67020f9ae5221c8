"""Cut a model into the stages of a pipeline, and keep one."""

import bisect
import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from orchestrator.domain.model import Model
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.initial import draw, new_module
from orchestrator.runtime.learning.random_state import reseed


class _WithoutWeights(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch's layers make their weights with `empty`, and generated modules make nothing else with it."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return function(*args, **(kwargs or {}) | ({"device": "meta"} if function is torch.empty else {}))


def cut_points(sizes: list[int], stages: int) -> list[int]:
    """Where each stage starts, and the last ends. Each has some weights, and the largest has as few as can be."""
    weighted = [index for index, size in enumerate(sizes) if size]

    def starts(limit: int) -> list[int]:
        found, load = [0], 0
        for place, index in enumerate(weighted):
            if place and (load + sizes[index] > limit or len(weighted) - place <= stages - len(found)):
                found, load = [*found, index], 0
            load += sizes[index]
        return found

    limits = range(max(sizes), sum(sizes) + 1)
    return [*starts(limits[bisect.bisect_left(limits, True, key=lambda x: len(starts(x)) <= stages)]), len(sizes)]


def own_stage(
    make: Callable[[], nn.Module], model: Model, seed: str, fit: dict[str, Any], sample: Tensor, place: tuple[int, int]
) -> tuple[nn.Module, Tensor, Tensor]:
    """The module with the other stages' layers blanked, and what the stage takes and gives for `sample`.

    A generated model is made a layer at a time, with the weights that it would have if it were made whole.
    """
    rank, stages = place
    if model.foreign:
        module = new_module(make, model, seed, fit)
        _output_like(module.body, sample, model)  # makes lazy layers, the same on every member
        sample = sample.to(module.body.input_type or sample.dtype)
    else:
        with _WithoutWeights():
            module = new_module(make, model, seed, fit)
        reseed(seed)
    holders = [
        module.body,
        *([module.body.net] if isinstance(getattr(module.body, "net", None), nn.Sequential) else []),
    ]
    layers = [(holder, name) for holder in holders for name, x in holder._modules.items() if x not in holders]
    sizes = [
        sum(each.numel() for each in holder._modules[name].parameters() if each.requires_grad)
        for holder, name in layers
    ]
    if (parts := sum(map(bool, sizes))) < stages:
        cause = f"the model {model.name} has {parts} parts with weights to train, too few for {stages} stages"
        raise RuntimeFault(f"{cause}. Use fewer members, or return an nn.Sequential with more layers.")
    cuts = cut_points(sizes, stages)
    _require_no_ties([holder._modules[name] for holder, name in layers], cuts, model)
    start, stop = cuts[rank : rank + 2]
    values = [sample]
    for index, (holder, name) in enumerate(layers):
        layer = holder._modules[name]
        if index < stop:
            if sizes[index] and not model.foreign:
                _materialise(layer, model)
            values.append(_output_like(layer, values[-1], model))
        if not start <= index < stop:
            setattr(holder, name, nn.Identity())
    if rank < stages - 1:
        module.head = nn.Identity()
        module._modules.pop("detector", None)
    return module, values[start], values[stop]


def _output_like(layer: nn.Module, sample: Tensor, model: Model) -> Tensor:
    modes = [(part, part.training) for part in layer.modules()]
    try:
        with torch.no_grad():
            output = layer.eval()(sample)
    except RuntimeError as error:
        cause = f"a pipeline tries the model {model.name} on a blank row, and that failed: {error}"
        raise RuntimeFault(f"{cause}. Say what it takes with the model's `input`.") from None
    for part, mode in modes:
        part.training = mode
    return torch.zeros(output.shape, dtype=output.dtype)


def _require_no_ties(layers: list[nn.Module], cuts: list[int], model: Model) -> None:
    """Two stages would each train their own copy of a parameter that the model has only once."""
    stage_of: dict[int, int] = {}
    for stage, (start, stop) in enumerate(itertools.pairwise(cuts)):
        for parameter in nn.ModuleList(layers[start:stop]).parameters():
            if stage_of.setdefault(id(parameter), stage) != stage:
                cause = f"two stages of the model {model.name} share a parameter"
                raise RuntimeFault(f"{cause}. Use another strategy, or give each layer its own.")


def _materialise(layer: nn.Module, model: Model) -> None:
    for part in layer.to_empty(device="cpu").modules():
        if hasattr(part, "reset_parameters"):
            part.reset_parameters()
    if model.init not in (None, "default"):
        draw(layer, str(model.init))
