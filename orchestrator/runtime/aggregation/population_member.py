"""A member that runs whichever participants the server deals to it, and pushes once for all of them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import WEIGHTS, CohortPush, Contribution
from orchestrator.protocol.population import Drawn
from orchestrator.runtime.aggregation.round_member import DrawnMember
from orchestrator.runtime.learning.shared_weights import wide_type
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transforms.compress import decompressed


class Outgoing(NamedTuple):
    """A participant's update, as `to_send` gives it."""

    number: int
    weight: float
    tensors: Tensors


class PopulationMember(DrawnMember):
    def cohorts(self) -> Iterator[list[Drawn]]:
        """Those that it is to run, for each round in which it has any. Push their updates before taking the next."""
        while self.has_rounds_left:
            if cohort := self.directive.cohorts.get(self.participant.worker.name):
                yield cohort
            else:
                self._wait(aggregation.Join(matrix=WEIGHTS))
        self._reader.stop()

    def push_cohort(self, updates: Iterable[Outgoing], has_state: Callable[[int], bool], is_round: bool = True) -> bool:
        """Returns with the group's new weights, unless there was no update. Says whether there was any."""
        numbers, separate, mean, size = [], [], WeightedMean(), 0
        for number, weight, tensors in updates:
            numbers.append(number)
            size += sum(tensor.nbytes for tensor in tensors.values())
            if self.group.sees_each_update:
                upload = self._link.send_ahead(tensors)
                separate.append(Contribution(self.participant.worker.name, upload, weight, participant=number))
            else:
                mean.add(decompressed(self.group.compression, tensors), weight)
        if not numbers:
            return False
        tensors, finished = mean.take(), self.directive.progress.round
        push = CohortPush(
            matrix=WEIGHTS,
            upload=self._link.upload_of(tensors),
            weight=mean.weight,
            round=finished,
            turn=(finished + is_round) * self._plan.turns_in_round,
            iterations=self._plan.turns_in_round if is_round else 0,
            batches=self._reader.batches_taken - self._taken_at_push,
            participants=numbers,
            updates=separate,
            size_of_updates=size,
            with_state=list(filter(has_state, numbers)),
        )
        self._taken_at_push = self._reader.batches_taken
        self._wait(push, tensors)
        return True


class WeightedMean:
    """As on a server, an update that lacks a tensor counts as zeros."""

    def __init__(self) -> None:
        self.weight = 0.0
        self._sums: Tensors = {}

    def add(self, tensors: Tensors, weight: float) -> None:
        self.weight += weight
        for key, tensor in tensors.items():
            if key in self._sums:
                self._sums[key].add_(tensor, alpha=weight)
            else:
                self._sums[key] = tensor.to(wide_type(tensor.dtype)) * weight

    def take(self) -> Tensors:
        return {key: total.div_(self.weight) for key, total in self._sums.items()}
