"""The server sums updates as they come, each damped by its staleness, and steps when its buffer is full."""

import math
import random
from collections import deque
from dataclasses import replace

from orchestrator.domain.topology import Group
from orchestrator.domain.triggers import Progress
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import CHANGE, WEIGHTS, Contribution, Push
from orchestrator.protocol.orders import ServerOrder, TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.aggregation.coordinator import Coordinator, Shards
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.updater import Updater

LARGEST_DEFAULT_BUFFER = 10  # The paper finds this size good in all its tasks.


class BufferedCoordinator(Coordinator):
    def __init__(self, group: Group, order: TeamOrder, saved: ServerState, shards: Shards) -> None:
        super().__init__(group, order, saved, shards)
        assert order.rounds
        with_rows = sum(batches > 0 for batches in order.rounds.batches.values())
        self._concurrency = max(1, round(group.fraction * with_rows))
        default = min(LARGEST_DEFAULT_BUFFER, math.ceil(self._concurrency / 2))
        self._size = int(dict(group.options).get("buffer", default))
        self._generator = random.Random(f"{order.seed}/{order.phase.name}/{group.name}/{saved.progress.round}")
        self._arrived: deque[tuple[str, Push]] = deque()  # They wait here while a check is due.
        self._buffer: list[Contribution] = []
        self._pushes: dict[str, Push] = {}  # the latest of each member in the buffer
        self._final_changes: dict[str, Push] = {}  # what tasks changed after their last rounds
        self._check_needs_all = False

    def on_push(self, member: str, push: Push) -> None:
        if push.matrix != WEIGHTS:
            raise RuntimeFault("fedbuff has no matrices. Use parameter_server or fedavg for this task.")
        self.held[member] = push
        if push.iterations:
            self._arrived.append((member, push))
        else:
            self._final_changes[member] = push

    def on_left(self, member: str, generation: int) -> None:
        super().on_left(member, generation)
        self._arrived = deque(entry for entry in self._arrived if entry[0] != member)
        self._final_changes.pop(member, None)

    def settle(self) -> None:
        if self.at_check:  # Its members may be about to say that the training has ended.
            return
        while self._arrived and not self.is_check_due:
            self._take(*self._arrived.popleft())
        if self.may_take_in and not self.is_over:
            self.take_in_returning()
        if self.is_check_due:
            idle = [name for name, call in self.held.items() if call.has_more]
            if not self.running:
                self.start_check()
            elif idle and not self._check_needs_all:
                self.start_check(only=idle)
        elif self.held.keys() - self._final_changes.keys():
            self.release(self._next_to_go())
        elif self._final_changes and not self.running:
            self._apply_final_changes()
        elif not self.running:
            self.on_all_stopped()

    def _take(self, member: str, push: Push) -> None:
        if self.is_over:
            self.shards.command(aggregation.Discard(member, push.upload))
            self.dropped[member] += 1
            return
        contribution = Contribution(member, push.upload, push.weight, staleness=self.progress.round - push.round)
        self.shards.command(aggregation.Collect(contribution))
        self._buffer.append(replace(contribution, is_collected=True))
        self._pushes[member] = push
        if len(self._buffer) == self._size:
            self.apply(WEIGHTS, self._pushes, self._buffer)
            before = self.progress
            self.reach(self.after_round(), self._pushes)
            self._check_needs_all = self._needs_all(before)
            self._buffer, self._pushes = [], {}

    def _needs_all(self, before: Progress) -> bool:
        """Other checks do not wait for the slowest member, or it would set the pace after all."""
        controls = self.order.phase.controls
        if controls.checkpoint and controls.checkpoint.needs_check(before, self.progress):
            return True
        may_validate = controls.validate is not None and controls.needs_check(before, self.progress)
        return may_validate and self.order.validates_on_own_files

    def _next_to_go(self) -> list[str]:
        """Those that are done go on to finish. Of the others, as many are drawn as there are places free."""
        waiting = [name for name in self.attendance.present if name in self.held and name not in self._final_changes]
        idle = [name for name in waiting if self.held[name].has_more and not self.is_over]
        free = max(0, self._concurrency - len(self.running))
        return [name for name in waiting if name not in idle] + self._generator.sample(idle, min(free, len(idle)))

    def _apply_final_changes(self) -> None:
        edits, self._final_changes = self._final_changes, {}
        contributions = [Contribution(name, push.upload, push.weight) for name, push in sorted(edits.items())]
        self.apply(WEIGHTS, edits, [*self._buffer, *contributions])
        self._buffer, self._pushes = [], {}
        self.release(list(edits))


class BufferedAggregator(Aggregator):
    def weight(self, contribution: Contribution, key: str) -> float:
        if key.startswith(CHANGE):
            return contribution.weight
        return contribution.weight / math.sqrt(1 + contribution.staleness)

    def divisors(self, contributions: list[Contribution], size: float) -> dict[str, float]:
        """Damping shortens the step. The values of buffers are a plain mean, among the members that sent them."""
        total, sums = sum(each.weight for each in contributions), self.weight_sums(contributions)
        return {key: own if key.startswith(CHANGE) else total for key, own in sums.items()}

    def step(self, values: Tensors, gradients: Tensors, changes: Tensors, lr: float | None, lag: float) -> None:
        for name, value in changes.items():
            values[name].copy_(value if values[name].is_floating_point() or value.is_complex() else value.round())
        self.descend(values, gradients, lr)


coordinator = BufferedCoordinator


def aggregator(order: ServerOrder) -> Aggregator:
    assert order.worker.group
    optimizer = order.worker.group.server_optimizer
    return BufferedAggregator(Updater(optimizer) if optimizer else None)
