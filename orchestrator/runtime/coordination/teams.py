"""Who works with whom in a phase. A team is a lone worker, or the members of a group that share their weights."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.formats.flow import Phase, Stream
from orchestrator.formats.topology import Group, Worker


@dataclass
class Team:
    name: str  # of its weights
    members: list[str]
    group: Group | None = None  # only if the members act jointly
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # each member's batches from each source

    @property
    def servers(self) -> tuple[str, ...]:
        return self.group.servers if self.group else ()

    @property
    def is_pipeline(self) -> bool:
        return self.group is not None and self.group.strategy == "pipeline"

    @property
    def is_pooled(self) -> bool:
        """Whether a batch goes to whichever member has room. Each member's count is then the whole pool's."""
        return self.group is not None and self.group.stragglers is not None

    def batches(self, member: str) -> int:
        return sum(self.counts[member].values())

    @property
    def planned(self) -> int:
        if self.is_pooled:
            return sum({source: count for each in self.counts.values() for source, count in each.items()}.values())
        return sum(map(self.batches, self.members))

    @property
    def longest(self) -> int:
        """Its iterations, if all members keep pace."""
        return -(-self.planned // len(self.members)) if self.is_pooled else max(map(self.batches, self.members))

    @property
    def holders(self) -> list[str]:
        """Those that have the weights between them."""
        return self.members if self.is_pipeline else [max(self.members, key=self.batches)]


def form_teams(phase: Phase, workers: dict[str, Worker]) -> list[Team]:
    teams: dict[str, Team] = {}
    for name in dict.fromkeys(name for stream in phase.streams for name in stream.workers):
        group = workers[name].group
        if not group or group.votes or not (phase.trains or group.strategy == "pipeline"):
            teams[name] = Team(workers[name].weights_name, [name])
        elif group.name not in teams:  # a member without a stream takes part too
            members = [
                each for each in workers.values() if each.group and each.group.name == group.name and not each.is_server
            ]
            teams[group.name] = Team(
                group.name, [each.name for each in sorted(members, key=lambda each: each.rank)], group
            )
    for team in teams.values():
        team.counts = {member: {} for member in team.members}
    return list(teams.values())


def deal(stream: Stream, teams: dict[str, Team], workers: dict[str, Worker], trains: bool) -> list[dict[str, Any]]:
    """The source's policy deals to targets. Each share has some targets' batches, and the workers that get them."""
    shares: dict[str, tuple[list[int], list[str]]] = {}
    targets = 0
    for name in stream.workers:
        team, group = teams[name], workers[name].group
        is_common = team.is_pipeline or bool(group and group.votes and not trains)
        own, receivers = shares.setdefault(group.name if group and (is_common or team.is_pooled) else name, ([], []))
        if not (is_common and own):
            own.append(targets)
            targets += 1
        receivers[:] = team.members if team.is_pipeline else [*receivers, name]
    return [
        {"targets": own, "workers": names, "is_pooled": teams[names[0]].is_pooled} for own, names in shares.values()
    ]
