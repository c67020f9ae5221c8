"""Who works with whom in a phase, and on which batches.

A team is a lone worker, or the members of a group that share their weights.
"""

import itertools
from dataclasses import dataclass, field

from orchestrator.domain.experiment import Experiment, Phase, Stream
from orchestrator.domain.schedule import Schedule
from orchestrator.domain.topology import Group, Topology, Worker, splits_rows


@dataclass(frozen=True)
class Lane:
    """Some of a schedule's targets, and the workers that get their batches."""

    schedule: Schedule
    targets: list[int]
    workers: list[str]

    def batches(self, epochs: int | None = None) -> int:
        return sum(self.schedule.count(target, epochs) for target in self.targets)

    @property
    def rows(self) -> int:
        """In an epoch, on average."""
        rows = len(self.schedule.share(self.targets[0]))
        is_dealt = not self.schedule.shares and self.schedule.policy != "casting"
        return -(-rows * len(self.targets) // self.schedule.targets) if is_dealt else rows


@dataclass
class Team:
    name: str  # of its weights
    members: list[str]
    group: Group | None = None  # only if the members act jointly
    is_paced: bool = False  # whether members have rows of their own, and so must get through them together
    lanes: dict[str, dict[str, Lane]] = field(default_factory=dict)  # by member, and then by source
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # the batches in each of those

    @property
    def servers(self) -> tuple[str, ...]:
        return self.group.servers if self.group else ()

    @property
    def is_pipeline(self) -> bool:
        return self.group is not None and self.group.strategy == "pipeline"

    @property
    def is_pooled(self) -> bool:
        """Whether a batch goes to whichever member has room. Each member's count is then the whole pool's."""
        return self.group is not None and self.group.stragglers is not None and not self.is_paced

    def batches(self, member: str) -> int:
        return sum(self.counts[member].values())

    @property
    def planned(self) -> int:
        return max(map(self.batches, self.members)) if self.is_pooled else sum(map(self.batches, self.members))

    @property
    def turns(self) -> int:
        """Its iterations, if all members keep pace."""
        return -(-self.planned // len(self.members)) if self.is_pooled else max(map(self.batches, self.members))

    @property
    def epochs(self) -> int:
        return max(lane.schedule.epochs for lanes in self.lanes.values() for lane in lanes.values())

    @property
    def holders(self) -> list[str]:
        """The members whose weights are saved: every stage of a pipeline, or else the one with most batches."""
        return self.members if self.is_pipeline else [max(self.members, key=self.batches)]


class Roster:
    def __init__(self, experiment: Experiment, phase: Phase, topology: Topology) -> None:
        self._experiment, self._phase, self._topology, self._workers = experiment, phase, topology, topology.workers()
        self.teams = _form_teams(phase, self._workers)
        self.team_of = {name: team for team in self.teams for name in (*team.members, *team.servers)}
        for team in self.teams:
            team.is_paced = self._has_own_rows(team)
        self.lanes = {stream.source: self._lay(stream) for stream in phase.streams}
        for source, lanes in self.lanes.items():
            for lane in lanes:
                batches = lane.batches()
                for worker in lane.workers:
                    team = self.team_of[worker]
                    team.lanes[worker][source], team.counts[worker][source] = lane, batches

    def _keeps_shares(self, stream: Stream) -> bool:
        workers = [self._workers[name] for name in stream.workers]
        return self._phase.trains and splits_rows(self._topology.entities[stream.source], workers)

    def _has_own_rows(self, team: Team) -> bool:
        if not team.group or team.is_pipeline:
            return False
        streams = {name: [x for x in self._phase.streams if name in x.workers] for name in team.members}
        sources = {frozenset(stream.source for stream in own) for own in streams.values() if own}
        own_streams = {stream for own in streams.values() for stream in own}
        return len(sources) > 1 or (not team.group.stragglers and any(map(self._keeps_shares, own_streams)))

    def _lay(self, stream: Stream) -> list[Lane]:
        """The source's policy deals to targets. A pipeline, or an ensemble that votes, is one target."""
        parts: dict[str, tuple[list[int], list[str]]] = {}
        targets = 0
        for name in stream.workers:
            team, group = self.team_of[name], self._workers[name].group
            is_common = team.is_pipeline or bool(group and group.votes and not self._phase.trains)
            key = group.name if group and (is_common or team.is_pooled) else name
            own, receivers = parts.setdefault(key, ([], []))
            if not (is_common and own):
                own.append(targets)
                targets += 1
            receivers[:] = team.members if team.is_pipeline else [*receivers, name]
        schedule = self._schedule(stream, targets)
        return [Lane(schedule, own, receivers) for own, receivers in parts.values()]

    def _schedule(self, stream: Stream, targets: int) -> Schedule:
        experiment, phase, cuts = self._experiment, self._phase, []
        if stream.shares:
            cuts = [0, *itertools.accumulate(stream.shares)]
        elif self._keeps_shares(stream):
            cuts = [stream.rows * target // targets for target in range(targets + 1)]
        return Schedule(
            policy=str(self._topology.entities[stream.source].policy),
            targets=targets,
            rows=stream.rows,
            batch_size=experiment.batch_size,
            epochs=stream.epochs,
            shuffle=phase.data.shuffle and phase.trains,
            seed=f"{experiment.seed}/{phase.name}/{stream.source}",
            shares=tuple(itertools.pairwise(cuts)),
        )


def _form_teams(phase: Phase, workers: dict[str, Worker]) -> list[Team]:
    teams: dict[str, Team] = {}
    for name in dict.fromkeys(name for stream in phase.streams for name in stream.workers):
        group = workers[name].group
        if not group or group.votes or not (phase.trains or group.strategy == "pipeline"):
            teams[name] = Team(workers[name].weights_name, [name])
        elif group.name not in teams:  # a member without a stream takes part too
            members = [
                each for each in workers.values() if each.group and each.group.name == group.name and not each.is_server
            ]
            members.sort(key=lambda each: each.rank)
            teams[group.name] = Team(group.name, [each.name for each in members], group)
    for team in teams.values():
        team.lanes = {member: {} for member in team.members}
        team.counts = {member: {} for member in team.members}
    return list(teams.values())
