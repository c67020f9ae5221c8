"""Who of a team can take part just now. A member needs its own process, and every source that feeds it."""

from collections.abc import Collection

from orchestrator.runtime.server.liveness import SILENT_SECONDS
from orchestrator.runtime.server.sources import Sources
from orchestrator.runtime.server.teams import Team
from orchestrator.runtime.transport.roles import Leadership

LIVELY_SECONDS = SILENT_SECONDS / 2  # When a router fails, all behind it fall silent, but not in the same instant.


class Presence:
    def __init__(self, leadership: Leadership, sources: Sources, team: Team) -> None:
        self._leadership, self._heard = leadership, leadership.members
        self._sources, self._team = sources, team
        self._fed_by: dict[str, dict[str, int]] = {}  # for each member, the generations of its sources when it started
        with_rows = [name for name in team.members if team.lanes[name]]
        self._counted = set(with_rows)  # A member without rows cannot keep a group going.
        self._least = min(team.min_members or len(with_rows), len(with_rows))

    def needs(self, member: str) -> list[str]:
        return [member, *self._team.lanes[member]]

    def note_started(self, member: str) -> None:
        self._fed_by[member] = {source: self._leadership.generation_of(source) for source in self._team.lanes[member]}

    def can_start(self, member: str, since_ping: int) -> bool:
        """A source that died with the member may not have been missed yet, so it must have answered lately."""
        heard, sources = self._heard[member], self._team.lanes[member]
        if not heard.has_answered or not self.is_lively(member):
            return False
        return all(self._sources.is_ready(each) and self._heard[each].answered >= since_ping for each in sources)

    def is_lively(self, member: str) -> bool:
        heard = (self._heard[name] for name in self.needs(member))
        return all(each.silence < LIVELY_SECONDS and not each.has_restarted for each in heard)

    def silent(self, member: str) -> set[str]:
        return {name for name in self.needs(member) if self._heard[name].silence > SILENT_SECONDS}

    def refusing(self, member: str) -> set[str]:
        return {source for source in self._team.lanes[member] if self._sources.refusal(source)}

    def restarted(self, member: str) -> set[str]:
        """Since the member started."""
        generations = self._fed_by[member].items()
        names = {source for source, generation in generations if generation != self._leadership.generation_of(source)}
        return names | {name for name in self.needs(member) if self._heard[name].has_restarted}

    def are_enough(self, members: Collection[str]) -> bool:
        return len(self._counted.intersection(members)) >= self._least
