"""What makes one update of a round's, where that takes a look at each of them."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.protocol.aggregation import Index
from orchestrator.protocol.orders import ServerOrder
from orchestrator.runtime.aggregation.selector import Selector
from orchestrator.runtime.optimizers.first_order import Tensors


@dataclass(frozen=True)
class ParticipantUpdate:
    participant: int
    rows: int
    parts: Tensors  # flat, by a tensor's name behind GRADIENT or CHANGE. One that is missing has not changed.
    extras: Tensors


@dataclass(frozen=True)
class CollectedRound:
    number: int  # from 1
    updates: list[ParticipantUpdate]  # one at least, in the order of their participants
    values: Tensors  # the group's, flat
    shapes: dict[str, list[int]]
    packed: Index  # the parameters that travel as one vector

    def part_keys(self) -> list[str]:
        """Of the parts that any update has."""
        return sorted({key for update in self.updates for key in update.parts})


class Combiner:
    def __init__(self, order: ServerOrder, notify: Callable[[str], None]) -> None:
        assert order.worker.group and order.worker.group.aggregate
        self.group, self.settings = order.worker.group, order.worker.group.aggregate
        self.notify = notify

    def combine(self, collected: CollectedRound) -> Tensors:
        """The round's one update, in parts like those of a participant."""
        raise NotImplementedError

    def selector(self, usual: Selector) -> Selector:
        return usual

    def for_tasks(self) -> Tensors:
        """What goes to the participants beside the weights."""
        return {}

    def state(self) -> Tensors:
        return {}

    def restore(self, state: Tensors) -> None:
        pass
