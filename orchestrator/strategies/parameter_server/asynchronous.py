"""Coordination under ssp and async: each gradient is a step of its own. No I/O here."""

from orchestrator.domain.triggers import Progress
from orchestrator.protocol.aggregation import WEIGHTS, Contribution, Push
from orchestrator.runtime.aggregation.coordinator import Coordinator
from orchestrator.runtime.host import RuntimeFault

ASYNC_LEAD = 0.1  # of the turns that the slowest member has left


class AsynchronousCoordinator(Coordinator):
    def on_push(self, member: str, push: Push) -> None:
        matrix, order, before = str(push.matrix), self.order, self.progress
        self.apply(matrix, {member: push}, [Contribution(member, push.upload, push.weight)])
        self.held[member] = push
        rounds = max(before.round, self.clocks[matrix][member])
        if not push.iterations:
            self.reach(before._replace(round=rounds), [member], may_check=False)
            return
        iteration = self.consumed * order.turns // max(1, order.planned)
        if self.attendance.missed and not order.is_pooled:  # The batches of absent members are never consumed.
            iteration = self.slowest_turn()
        iteration = max(iteration, before.iteration)
        self.reach(Progress(iteration, self.epoch_reached(iteration), rounds), [member])

    def settle(self) -> None:
        if self.may_take_in and not self.is_check_due:
            self.take_in_returning()
        self.wake_sitters()
        if self.is_check_due:
            if not self.running:
                self.start_check()
        elif self.held:
            free = [name for name in self.held if self._is_within_bound(name)]
            if not free and not self.running:
                raise RuntimeFault("the tasks wait for each other on different matrices. Push them in the same order.")
            self.release(free)
        elif not self.running:
            self.on_all_stopped()

    def lead(self, slowest_turn: int) -> int:
        """Under async the bound shrinks, so that all finish together."""
        if self.group.sync == "ssp":
            return self.group.staleness
        return max(1, int(ASYNC_LEAD * (self.order.turns - slowest_turn)))

    def _is_within_bound(self, member: str) -> bool:
        matrix = self.held[member].matrix
        if matrix is None or matrix not in self.clocks:
            return True
        if self.group.sync == "ssp":
            return self.clocks[matrix][member] - self.clock(matrix) <= self.group.staleness
        if self.order.is_paced and matrix == WEIGHTS:
            slowest_turn = self.slowest_turn()
            return self.turns[member] <= slowest_turn + self.lead(slowest_turn)
        return True
