"""Rounds that draw participants, and deal them to the members. Each member pushes once for all of its cohort."""

from dataclasses import replace
from typing import NamedTuple

from orchestrator.domain.topology import Group
from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import CohortPush, Contribution, Directive, Push
from orchestrator.protocol.orders import TeamOrder
from orchestrator.protocol.population import Drawn
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.coordinator import Shards
from orchestrator.runtime.aggregation.dealer import Dealer
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.runtime.aggregation.selector import Selector
from orchestrator.runtime.host import RuntimeFault

MOST_DRAWS = 1_000_000  # that the run's folder lists for a phase. The main server holds them all until its end.


class Pushed(NamedTuple):
    member: str
    push: CohortPush
    is_collected: bool


class PopulationCoordinator(RoundCoordinator):
    """Bytes are counted as if each participant were a member, so that a simulation predicts a deployment."""

    def __init__(
        self, group: Group, order: TeamOrder, saved: ServerState, shards: Shards, selector: Selector | None = None
    ) -> None:
        super().__init__(group, order, saved, shards, selector)
        assert order.population and order.rounds
        draws = order.rounds.count * group.fraction * order.population.count
        self._lists_draws = not group.privacy and draws <= MOST_DRAWS
        self._population = order.population
        self._dealer = Dealer(order.population, order.members, saved.keepers)
        self._rounds_of = dict(saved.rounds_of)  # each participant that has trained
        self._dealt: dict[str, list[int]] = {}  # in this round
        self._unsent: dict[str, list[Drawn]] = {}
        self._orphans: list[int] = []  # Their member has left in this round.
        self._earlier: list[Pushed] = []  # of members that have since taken over some of those

    def select(self, able: list[str]) -> list[str]:
        available = self._dealer.available(able)
        if not available:
            raise RuntimeFault("every participant has its state on a member that is away. Raise `min_members`.")
        self._dealt = {}
        return self._deal(self.draw(available), able)

    def directive(self, matrix: str | None) -> Directive:
        return replace(super().directive(matrix), cohorts=self._unsent)

    def run(self, members: list[str]) -> None:
        super().run(members)
        self._unsent = {}

    def on_left(self, member: str, generation: int) -> None:
        super().on_left(member, generation)
        self._earlier = [each for each in self._earlier if each.member != member or each.is_collected]
        safe = {number for each in self._pushed() if each.member == member for number in each.push.participants}
        self._orphans += [number for number in self._dealt.pop(member, ()) if number not in safe]

    def settle(self) -> None:
        if self._orphans and not self.running and not self.declaring:
            self._hand_over()
        super().settle()

    def declarers(self) -> list[str]:
        """The first to declare a tensor gives it its value, and that must be the lowest participant."""
        return sorted(super().declarers(), key=lambda name: min(self._dealt.get(name, ()), default=0))

    def contributions(self, pushes: dict[str, Push]) -> list[Contribution]:
        pushed = self._pushed()
        if self.group.sees_each_update:
            return [update for each in pushed for update in each.push.updates]
        return [Contribution(member, push.upload, push.weight, is_collected=is_in) for member, push, is_in in pushed]

    def apply(self, matrix: str, pushes: dict[str, Push], contributions: list[Contribution]) -> None:
        trained: list[int] = []
        for member, push, _ in self._pushed():
            self._count(push)
            self._dealer.note_state(member, push.with_state)
            trained += push.participants if push.iterations else ()
        if trained and self._lists_draws:
            self.unreported_draws[self.progress.round + 1] = sorted(trained)
        self._dealt, self._earlier = {}, []
        super().apply(matrix, pushes, contributions)

    def count_push(self, member: str, push: Push) -> None:
        """It counts only when its round closes, since another member may yet have to repeat it."""

    def count_last_weights(self) -> None:
        self.bytes.add_weights(first=self._population.count - len(self._rounds_of), later=len(self._rounds_of))
        self.bytes.deduct_spared(map(str, self._rounds_of))

    def state(self) -> ServerState:
        return replace(super().state(), rounds_of=dict(self._rounds_of), keepers=dict(self._dealer.keepers))

    def _deal(self, numbers: list[int], members: list[str]) -> list[str]:
        """Returns those that get any."""
        for member, cohort in self._dealer.deal(numbers, members).items():
            self._dealt.setdefault(member, []).extend(cohort)
            self._unsent[member] = [Drawn(number, self._rounds_of.get(number, 0)) for number in cohort]
        return list(self._unsent)

    def _hand_over(self) -> None:
        """The others run those that have no state of their own, so the round is the same as without the fault."""
        if not self.attendance.present:  # Otherwise the round would start again, on top of what the shards have summed.
            self.take_in_returning()
        waiting = self.held | self.round.pushes
        able = [name for name in self.attendance.present if name in waiting and waiting[name].has_more]
        takers, self._orphans = self._deal(self._orphans, able), []
        for name in takers:
            if name in self.round.pushes:
                self._set_push_aside(name)
        self.release(takers)

    def _set_push_aside(self, member: str) -> None:
        """A member has only one push in a round, and the shards keep only one sum of each."""
        push = self.held[member] = self.round.pushes.pop(member)
        assert isinstance(push, CohortPush)
        is_sum = not self.group.sees_each_update
        if is_sum and member not in self.round.collected:
            self.shards.command(aggregation.Collect(Contribution(member, push.upload, push.weight)))
        self.round.collected.discard(member)
        self._earlier.append(Pushed(member, push, is_collected=is_sum))

    def _pushed(self) -> list[Pushed]:
        """In this round. The order is always the same, since the order of a sum changes its rounding."""
        pushes, collected = self.round.pushes, self.round.collected
        latest = ((name, pushes.get(name)) for name in self.order.members)
        return self._earlier + [Pushed(name, x, name in collected) for name, x in latest if isinstance(x, CohortPush)]

    def _count(self, push: CohortPush) -> None:
        self.bytes.up += push.size_of_updates
        new = 0
        if push.iterations:
            for number in push.participants:
                new += number not in self._rounds_of
                self._rounds_of[number] = self._rounds_of.get(number, 0) + 1
        self.bytes.add_weights(first=new, later=len(push.participants) - new)
        self.bytes.deduct_spared(map(str, push.participants))
