"""The state of the `torch.optim` optimizers that a task makes before its loop. Checkpoints keep it, as they do ours."""

import gc

import torch
from torch import Tensor

from orchestrator.protocol.tensor_files import under
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.optimizers.first_order import Tensors

STARTS_AFRESH = "starts its task's scheduler or optimizer afresh, since `context.state` does not hold it"


class OwnOptimizerState:
    def __init__(self, learner: Learner) -> None:
        """A task does not hand its optimizers over, so they are found by the parameters that they hold."""
        self._learner = learner
        every_optimizer = (each for each in gc.get_objects() if issubclass(type(each), torch.optim.Optimizer))
        self._optimizers = [each for each in every_optimizer if self._held(each)]

    @property
    def is_whole(self) -> bool:
        """Whether `save` keeps all of it. It cannot keep a scheduler, a history, or two states for one parameter."""
        groups = [group for each in self._optimizers for group in each.param_groups]
        has_scheduler = any("initial_lr" in group for group in groups)
        keys = [key for each in self._optimizers for key in self._held(each)]
        has_history = any(isinstance(each, torch.optim.LBFGS | torch.optim.SparseAdam) for each in self._optimizers)
        return not has_scheduler and not has_history and len(keys) == len(set(keys))

    def save(self) -> Tensors:
        tensors: Tensors = {}
        for optimizer in self._optimizers:
            for key, (_, parameter) in self._held(optimizer).items():
                slots = optimizer.state.get(parameter, {})
                if all(isinstance(value, Tensor) and not value.is_sparse for value in slots.values()):
                    tensors |= {key + slot: value for slot, value in slots.items()}
        return tensors

    def restore(self, tensors: Tensors) -> None:
        for optimizer in self._optimizers:
            saved = {place: under(key, tensors) for key, (place, _) in self._held(optimizer).items()}
            state = optimizer.state_dict()
            state["state"] |= {place: slots for place, slots in saved.items() if slots}
            optimizer.load_state_dict(state)

    def _held(self, optimizer: torch.optim.Optimizer) -> dict[str, tuple[int, Tensor]]:
        """The module's parameters that the optimizer holds, each with its index in the optimizer's `state_dict`."""
        names = {id(parameter): name for name, parameter in self._learner.module.named_parameters()}
        held = (parameter for group in getattr(optimizer, "param_groups", ()) for parameter in group["params"])
        kind = type(optimizer).__name__
        return {f"{kind}/{names[id(x)]}/": (place, x) for place, x in enumerate(held) if id(x) in names}
