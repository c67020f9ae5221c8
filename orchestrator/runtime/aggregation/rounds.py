"""Coordination in rounds. A round selects among those present, collects their updates, and aggregates them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.domain.topology import Group
from orchestrator.domain.triggers import Progress
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import WEIGHTS, Call, Contribution, Push
from orchestrator.protocol.orders import TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.coordinator import Coordinator, Shards
from orchestrator.runtime.aggregation.selector import SeededSelector, Selector
from orchestrator.runtime.aggregation.stragglers import Deadline


@dataclass
class Round:
    started: float = 0.0
    pushes: dict[str, Push] = field(default_factory=dict)
    collected: set[str] = field(default_factory=set)  # the members whose updates the shards have summed already


class RoundCoordinator(Coordinator):
    def __init__(
        self, group: Group, order: TeamOrder, saved: ServerState, shards: Shards, selector: Selector | None = None
    ) -> None:
        super().__init__(group, order, saved, shards)
        seed = f"{order.seed}/{order.phase.name}/{group.name}"
        self.selector = selector or SeededSelector(seed, group.drawn_of(order.participants))
        self._numbers = {name: number for number, name in enumerate(order.members)}
        self._drawn: list[int] = []
        self._drawn_from: Sequence[int] = ()
        self._drawn_after: int | None = None  # so many rounds
        # Declarations wait for each other, so that timing does not decide whose values the group takes.
        self.gathers_declarations = not group.stragglers
        self.round = Round()
        self._deadline = Deadline(group.stragglers) if group.stragglers else None
        self._late: set[str] = set()  # still running, in a round that has closed
        self._awaiting_next_round: set[str] = set()  # They came late, and wait for the next round.
        self._released: dict[str, float] = {}  # when each was last let go
        self._took: dict[str, float] = {}
        self._workloads: dict[str, float] = {}

    def select(self, able: list[str]) -> list[str]:
        """The members that train in the next round, of those that are present and have batches."""
        fraction, order = self.group.fraction, self.order
        if order.rounds:
            return [order.members[number] for number in self.draw([self._numbers[name] for name in able])]
        if fraction == 1:
            return able
        drawn = random.Random(f"{order.seed}/{self.progress.round}").sample(able, len(able))
        # Every batch must be trained, so those that have had the fewest rounds go first.
        drawn.sort(key=lambda name: sum(counts[name] for counts in self.clocks.values()))
        return drawn[: self.group.drawn_of(len(order.members))]

    def draw(self, available: Sequence[int]) -> list[int]:
        """A round is drawn again only if nobody of its draw could train, and others are available now.

        Under privacy it then stays empty, since a second draw would raise each participant's chance.
        """
        if self._drawn_after == self.progress.round:
            if available == self._drawn_from:
                return self._drawn
            if self.group.privacy:
                return sorted(set(available).intersection(self._drawn))
        self._drawn_after, self._drawn_from = self.progress.round, available
        self._drawn = self.selector.select(self.progress.round, available)
        return self._drawn

    def seconds_to_deadline(self, now: float) -> float | None:
        deadline = self._round_deadline()
        if not self.round.pushes or deadline is None:
            return None
        is_overdue = now >= deadline and self.now > deadline  # `settle` has looked since, and must wait for a call.
        return None if is_overdue else deadline - now

    def on_stop(self, member: str, call: Call) -> None:
        super().on_stop(member, call)
        self._late.discard(member)

    def on_push(self, member: str, push: Push) -> None:
        self._took[member] = self.now - self._released.get(member, self.now)
        self._workloads[member] = push.workload
        if member in self._late:
            self.shards.command(aggregation.Discard(member, push.upload))
            self.dropped[member] += bool(push.upload.index)
            self.held[member] = push
            self.behind.add(member)
            self._awaiting_next_round.add(member)  # It would only be late again in a round that has begun.
            return
        self.round.pushes[member] = push
        if push.upload.is_large and push.upload.is_sent and push.matrix == WEIGHTS:  # There is no room to keep it.
            self.shards.command(aggregation.Collect(self._contribution(member, push)))
            self.round.collected.add(member)

    def on_left(self, member: str, generation: int) -> None:
        super().on_left(member, generation)
        self._late.discard(member)
        self._awaiting_next_round.discard(member)
        if member not in self.round.collected:
            self.round.pushes.pop(member, None)

    def settle(self) -> None:
        if self.round.pushes or self.declaring:
            self.wake_sitters()
        if self.declaring:
            if not self.running:
                self._answer_declarations()
            return
        may_fill_up = not self.group.privacy  # Under privacy, only those who were drawn may train.
        if self.round.pushes and self.returning and not self.attendance.has_enough and may_fill_up:
            self.release(self.take_in_returning(but=self.round.pushes))
        if self.round.pushes and self._may_close():
            self._close_round()
        is_anyone_on_time = len(self.running) > len(self._late)
        if self.round.pushes:
            if not is_anyone_on_time:  # Too many are missing, so those who came late get their turn now.
                self.release(list(self._awaiting_next_round))
        elif self.is_check_due:
            if not self.running:
                self._awaiting_next_round.clear()
                self.start_check()
        elif is_anyone_on_time:
            return
        elif self.held or self.may_take_in:
            self._start_round()
            self.wake_sitters()
        else:
            self.wake_sitters()
            if not self.running:
                self.round.started = self.now
                self.on_all_stopped()

    def unawaited(self) -> set[str]:
        return self.finished | self._late | self._awaiting_next_round

    def wake_sitters(self) -> list[str]:
        is_round_open = len(self.running) > len(self._late) or bool(self.round.pushes)
        woken = super().wake_sitters()
        if woken and not is_round_open:
            self.round.started = self.now
        return woken

    def run(self, members: list[str]) -> None:
        super().run(members)
        self._awaiting_next_round.difference_update(members)
        self._released.update(dict.fromkeys(members, self.now))

    def _start_round(self) -> None:
        self.take_in_returning()
        able = [name for name in self.attendance.present if name in self.held and self.held[name].has_more]
        self._awaiting_next_round.clear()
        self.round.started = self.now
        selected: list[str] = []
        while able and not self.is_over and not (selected := self.select(able)):
            self._close_empty_round()
            if self.is_check_due:
                if not self.running:
                    self.start_check()
                return
        resting = set() if self.is_over else set(able).difference(selected)
        self.release([name for name in self.held if name not in resting])

    def _close_empty_round(self) -> None:
        """It counts like any other, and the server may still move the weights."""
        self.apply(WEIGHTS, {}, [])
        self.reach(self.after_round(), ())

    def declarers(self) -> list[str]:
        return [name for name in self.attendance.present if name in self.declaring]

    def _answer_declarations(self) -> None:
        members = self.declarers()
        for name in members:
            self.shards.command(aggregation.DeclareTensors(name, self.declaring.pop(name).upload))
        self.running.update(members)

    def _may_close(self) -> bool:
        missing = len(self.running) + len(self._awaiting_next_round)
        deadline = self._round_deadline()
        if not missing or not self._deadline or deadline is None or self.is_over:
            return not missing
        is_time = len(self.running) == len(self._late) or self.now >= deadline
        return is_time and self._deadline.has_quorum(len(self.round.pushes), missing)

    def _round_deadline(self) -> float | None:
        """A member is not slow for having more to do."""
        deadline = self._deadline
        if not deadline or deadline.seconds is None:
            return None
        largest = max((self._workloads.get(name, 1) for name in self.running - self._late), default=0)
        return self.round.started + max(deadline.seconds, deadline.seconds_for_all_batches * largest)

    def _close_round(self) -> None:
        closed = self.round
        # The order is always the same, since the order of a sum changes its rounding.
        pushes = {name: closed.pushes[name] for name in self.order.members if name in closed.pushes}
        if self._deadline:
            times = {name: self._took[name] for name in (*pushes, *self._awaiting_next_round)}
            for name in self.running:
                times[name] = max(self._took.get(name, 0), self.now - self._released[name])
            self._deadline.note_round([(time, self._workloads.get(name, 1)) for name, time in times.items()])
        self._late = set(self.running)
        for matrix in dict.fromkeys(str(push.matrix) for push in pushes.values()):
            own = {name: push for name, push in pushes.items() if push.matrix == matrix}
            self.apply(matrix, own, self.contributions(own))
        self.round = Round(closed.started)
        self.held |= {name: pushes[name] for name in self.attendance.present if name in pushes}
        self._count_round(pushes)

    def contributions(self, pushes: dict[str, Push]) -> list[Contribution]:
        """Of the round that is closing."""
        return [self._contribution(name, push, name in self.round.collected) for name, push in pushes.items()]

    def _contribution(self, member: str, push: Push, is_collected: bool = False) -> Contribution:
        number = self._numbers[member]
        return Contribution(member, push.upload, push.weight, is_collected=is_collected, participant=number)

    def _count_round(self, pushes: dict[str, Push]) -> None:
        iterations = max(push.iterations for push in pushes.values())
        before = self.progress
        if self.order.rounds:
            if iterations and not self.is_over:
                self.reach(self.after_round(), pushes)
            return
        counts = any(push.weight for push in pushes.values()) or self.group.fraction < 1
        epoch = self.epoch_reached(self.latest_turn) if iterations else before.epoch
        progress = Progress(before.iteration + iterations, epoch, before.round + 1 if counts else before.round)
        self.reach(progress, pushes, may_check=iterations > 0)
