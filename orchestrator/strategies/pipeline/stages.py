"""Cut a model into the stages of a pipeline, and keep one."""

import bisect
import itertools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from orchestrator.domain.model import Model
from orchestrator.protocol.fit import Fit
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.generated_module import own_module, parts_of
from orchestrator.runtime.learning.initial import draw, new_module
from orchestrator.runtime.learning.learner import parameter_names
from orchestrator.runtime.learning.random_state import reseed
from orchestrator.runtime.optimizers.parameter_groups import require_patterns_act


class _WithoutWeights(TorchFunctionMode):
    """PyTorch's layers make their weights with `empty`, and generated modules make nothing else with it."""

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: tuple[object, ...] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        keywords = dict(kwargs or {})
        if function is torch.empty:
            keywords["device"] = "meta"
        return function(*args, **keywords)


class _Layer(NamedTuple):
    holder: nn.Module
    name: str
    module: nn.Module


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
    make: Callable[[], nn.Module], model: Model, seed: str, fit: Fit, sample: Tensor, place: tuple[int, int]
) -> tuple[nn.Module, Tensor, Tensor]:
    """The module with the other stages' layers blanked, and what the stage takes and gives for `sample`.

    A generated model is made a layer at a time, with the weights that it would have if it were made whole.
    """
    rank, stages = place
    if model.foreign:
        module = new_module(make, model, seed, fit)
        body = parts_of(module).body
        _output_like(body, sample, model)  # This makes lazy layers, the same on every member.
        sample = sample.to(getattr(body, "input_type", None) or sample.dtype)
    else:
        with _WithoutWeights():
            module = new_module(make, model, seed, fit)
        reseed(seed)
    require_patterns_act(model.optimizer, parameter_names(module))
    layers = _layers(module)
    sizes = [sum(each.numel() for each in layer.module.parameters() if each.requires_grad) for layer in layers]
    if (parts := sum(map(bool, sizes))) < stages:
        cause = f"the model {model.name} has {parts} parts with weights to train, too few for {stages} stages"
        raise RuntimeFault(f"{cause}. Use fewer members, or return an nn.Sequential with more layers.")
    cuts = cut_points(sizes, stages)
    _require_no_ties([layer.module for layer in layers], cuts, model)
    start, stop = cuts[rank : rank + 2]
    values = [sample]
    for index, (holder, name, layer) in enumerate(layers):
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


def _layers(module: nn.Module) -> list[_Layer]:
    """Those of the generated body and, if the user's own module is a Sequential, those of that."""
    holders = [parts_of(module).body]
    if isinstance(own := own_module(module), nn.Sequential):
        holders.append(own)
    # `named_children` would leave out a layer that is used twice.
    return [
        _Layer(holder, name, layer)
        for holder in holders
        for name, layer in holder._modules.items()
        if layer is not None and layer not in holders
    ]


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
        if reset := getattr(part, "reset_parameters", None):
            reset()
    if model.init not in (None, "default"):
        draw(layer, str(model.init))
