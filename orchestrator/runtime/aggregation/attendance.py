"""Which of a group's members are there, as its first server knows it. No I/O here."""

from collections.abc import Collection

from orchestrator.domain.topology import Group
from orchestrator.protocol.orders import TeamOrder
from orchestrator.protocol.reports import Attendees
from orchestrator.protocol.status import RoundRanges


class Attendance:
    def __init__(self, group: Group, order: TeamOrder, generation: int, missed: dict[str, RoundRanges]) -> None:
        self._members, self._min_members = order.members, group.min_members
        self._without_rows = order.without_rows
        self._generations = dict.fromkeys(order.members, generation)
        self.present = order.starters  # They stay in the group's order, since the order of a sum changes its rounding.
        self.missed = missed  # It is replaced and never changed, as another thread reads it.

    @property
    def has_enough(self) -> bool:
        return len(self.with_rows) >= (self._min_members or 0)

    @property
    def with_rows(self) -> list[str]:
        """Of those present."""
        return [name for name in self.present if name not in self._without_rows]

    def attendees(self, more: Collection[str] = ()) -> Attendees | None:
        """None if all members are always there."""
        if not self._min_members:
            return None
        return self.with_generations((*self.present, *more))

    def with_generations(self, members: Collection[str]) -> Attendees:
        return {name: self._generations[name] for name in members}

    def leave(self, member: str, generation: int) -> None:
        self._generations[member] = generation
        self.present = [name for name in self.present if name != member]

    def admit(self, members: Collection[str]) -> None:
        present = {*self.present, *members}
        self.present = [name for name in self._members if name in present]

    def note_round(self, number: int, contributors: Collection[str]) -> None:
        """A member that left after its update was counted has not missed the round."""
        if len(self.present) == len(self._members):
            return
        missed = dict(self.missed)
        for name in set(self._members).difference(self.present, contributors):
            stretches = missed.get(name, [])
            if stretches and stretches[-1][1] == number - 1:
                missed[name] = [*stretches[:-1], (stretches[-1][0], number)]
            else:
                missed[name] = [*stretches, (number, number)]
        self.missed = missed
