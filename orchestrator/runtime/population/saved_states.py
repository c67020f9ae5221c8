"""Many participants' states as a few tensors. A file could not name each tensor of each participant."""

import torch

from orchestrator.protocol.population import STACK_NUMBERS, STACK_VALUES
from orchestrator.protocol.tensor_files import under
from orchestrator.runtime.optimizers.first_order import Tensors

LARGE_BYTES = 16 << 10  # Such a tensor is a stack by itself, since stacking would double the worker's memory.


def stacked(states: dict[int, Tensors]) -> Tensors:
    """Tensors that agree in name, type and shape are stacked, beside the numbers of their participants."""
    kinds: dict[tuple[str, torch.dtype, torch.Size, int | None], list[int]] = {}
    for number, state in sorted(states.items()):
        for name, tensor in state.items():
            owner = number if tensor.nbytes >= LARGE_BYTES else None
            kinds.setdefault((name, tensor.dtype, tensor.shape, owner), []).append(number)
    tensors = {}
    for (name, *_), numbers in kinds.items():
        key = f"{numbers[0]}/{name}"  # It is unique among all members' stacks.
        tensors[STACK_NUMBERS + key] = torch.tensor(numbers)
        parts = [states[number][name].detach().cpu() for number in numbers]
        tensors[STACK_VALUES + key] = torch.stack(parts) if len(parts) > 1 else parts[0][None]
    return tensors


def unstacked(tensors: Tensors) -> dict[int, Tensors]:
    states: dict[int, Tensors] = {}
    for key, numbers in under(STACK_NUMBERS, tensors).items():
        for number, tensor in zip(numbers.tolist(), tensors[STACK_VALUES + key], strict=True):
            states.setdefault(number, {})[key.partition("/")[2]] = tensor
    return states
