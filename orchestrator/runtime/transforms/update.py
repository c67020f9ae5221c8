"""What a member gives its group."""

from dataclasses import dataclass, field
from typing import Protocol

from orchestrator.runtime.optimizers.first_order import Tensors


@dataclass(frozen=True)
class Update:
    gradients: Tensors = field(default_factory=dict)  # for an optimizer to step along
    changes: Tensors = field(default_factory=dict)  # to be added as they are, such as to running statistics
    weight: float = 0  # in the group's mean
    round: int = 0  # The group had finished this many when the member got the weights that it is based on.

    def __bool__(self) -> bool:
        return bool(self.gradients or self.changes)


class Transform(Protocol):
    """A member makes each of its transforms once in a phase, so one may remember what it has seen."""

    def __call__(self, update: Update) -> Update: ...
