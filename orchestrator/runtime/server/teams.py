"""Who works with whom in a phase, and on which batches.

A team is whoever shares one set of weights: a lone worker, or the members of a group that act jointly.
"""

import itertools
from dataclasses import dataclass, field, replace

from orchestrator.domain.arithmetic import divide_up
from orchestrator.domain.experiment import Experiment, Phase, Stream
from orchestrator.domain.schedule import ENDLESS, Schedule, participant_seed
from orchestrator.domain.topology import Group, Topology, splits_rows
from orchestrator.protocol.orders import RoundPlan
from orchestrator.protocol.population import Population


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
        return divide_up(rows * len(self.targets), self.schedule.targets) if is_dealt else rows


@dataclass
class Team:
    name: str  # of its weights
    members: list[str]
    group: Group | None = None  # only if the members act jointly
    is_paced: bool = False  # whether members have rows of their own, and so must get through them together
    rounds: RoundPlan | None = None
    population: Population | None = None
    lanes: dict[str, dict[str, Lane]] = field(default_factory=dict)  # by member, and then by source
    counts: dict[str, dict[str, int]] = field(default_factory=dict)  # the batches in each of those

    @property
    def servers(self) -> tuple[str, ...]:
        return self.group.servers if self.group else ()

    @property
    def is_staged(self) -> bool:
        return self.group is not None and self.group.traits.is_staged

    @property
    def is_pooled(self) -> bool:
        """Whether a batch goes to whichever member has room. Each member's count is then the whole pool's."""
        return self.group is not None and self.group.stragglers is not None and not self.is_paced

    @property
    def min_members(self) -> int | None:
        return self.group.min_members if self.group else None

    @property
    def is_private(self) -> bool:
        return self.group is not None and self.group.privacy is not None

    @property
    def draws_in_secret(self) -> bool:
        return self.group is not None and self.is_private and self.group.fraction < 1

    @property
    def has_fixed_attendance(self) -> bool:
        """Whether every member comes to every check."""
        return not self.group or not (self.group.min_members or self.group.traits.checks_with_some)

    def batches(self, member: str) -> int:
        return sum(self.counts[member].values())

    def rows(self, member: str) -> int:
        return sum(lane.rows for lane in self.lanes[member].values())

    @property
    def planned(self) -> int:
        """Under `rounds` it is only what is to be expected, since it depends on who is drawn."""
        if self.rounds and self.group:
            of_all = self.population.batches_of_all if self.population else sum(self.rounds.batches.values())
            return round(self.rounds.count * self.group.fraction * of_all)
        batches = map(self.batches, self.members)
        return max(batches) if self.is_pooled else sum(batches)

    @property
    def turns(self) -> int:
        """Its iterations, if all members keep pace."""
        if self.rounds:
            return self.rounds.count * self.rounds.turns_in_round
        if self.is_pooled:
            return divide_up(self.planned, len(self.members))
        return max(map(self.batches, self.members))

    @property
    def epochs(self) -> int:
        if self.rounds:
            return self.rounds.epochs
        return max(lane.schedule.epochs for lanes in self.lanes.values() for lane in lanes.values())

    def holders(self, present: list[str]) -> list[str]:
        """The members whose weights are saved: every stage of a pipeline, or else the one with most batches."""
        return present if self.is_staged else [max(present, key=self.batches)]


class Roster:
    def __init__(self, experiment: Experiment, phase: Phase, topology: Topology) -> None:
        self._experiment, self._phase, self._topology = experiment, phase, topology
        self._workers = topology.workers()
        self.teams = self._form_teams()
        self.team_of = {name: team for team in self.teams for name in (*team.members, *team.servers)}
        for team in self.teams:
            team.is_paced = self._draws_rounds(team) or self._has_own_rows(team)
        self.schedules: dict[str, Schedule] = {}
        for stream in phase.streams:
            team = self.team_of[stream.workers[0]]
            team.population = self._population(team, stream)
            for lane in self._lay_for_population(stream) if team.population else self._lay(stream):
                batches = lane.batches()
                for worker in lane.workers:
                    self.team_of[worker].lanes[worker][stream.source] = lane
                    self.team_of[worker].counts[worker][stream.source] = batches
        for team in filter(self._draws_rounds, self.teams):
            team.rounds = self._plan_rounds(team)

    def _form_teams(self) -> list[Team]:
        teams: dict[str, Team] = {}
        for name in dict.fromkeys(name for stream in self._phase.streams for name in stream.workers):
            worker = self._workers[name]
            group = worker.group
            if not group or group.votes or not (self._phase.trains or group.traits.is_staged):
                teams[name] = Team(worker.weights_name, [name])
            elif group.name not in teams:  # A member without a stream takes part too.
                teams[group.name] = Team(group.name, self._topology.members[group.name], group)
        for team in teams.values():
            team.lanes = {member: {} for member in team.members}
            team.counts = {member: {} for member in team.members}
        return list(teams.values())

    def _draws_rounds(self, team: Team) -> bool:
        return team.group is not None and team.group.draws_rounds(self._phase.rounds)

    def _plan_rounds(self, team: Team) -> RoundPlan:
        group = team.group
        assert group
        in_epoch = {name: sum(lane.batches(1) for lane in team.lanes[name].values()) for name in team.members}
        if population := team.population:  # Any member may have to run the largest participant.
            largest = population.shares.index(max(population.shares))
            in_epoch = dict.fromkeys(team.members, population.batches_in_pass(largest))
        local_epochs = _passes_in_round(group)
        if local_epochs:
            batches = {name: count * local_epochs for name, count in in_epoch.items()}
        else:
            batches = {name: group.every if count else 0 for name, count in in_epoch.items()}
        count = self._phase.rounds_of(set(team.members), local_epochs)
        return RoundPlan(count, max(batches.values()), max(in_epoch.values()), batches)

    def _population(self, team: Team, stream: Stream) -> Population | None:
        group = team.group
        if not group or not group.participants:
            return None
        has_task = self._workers[team.members[0]].model.task is not None
        return Population(
            source=stream.source,
            shares=stream.shares,
            batch_size=self._experiment.batch_size,
            local_epochs=_passes_in_round(group),
            every=group.every,
            has_homes=has_task or bool(group.personal or stream.own_shares),
        )

    def _lay_for_population(self, stream: Stream) -> list[Lane]:
        """Its members fetch their participants' rows themselves, so their lanes have no batches."""
        schedule = self._schedule(replace(stream, shares=(), epochs=0), len(stream.workers))
        self.schedules[stream.source] = schedule
        return [Lane(schedule, [target], [name]) for target, name in enumerate(stream.workers)]

    def _keeps_shares(self, stream: Stream) -> bool:
        workers = [self._workers[name] for name in stream.workers]
        return self._phase.trains and splits_rows(self._topology.entities[stream.source], workers, self._phase.rounds)

    def _has_own_rows(self, team: Team) -> bool:
        if not team.group or team.is_staged:
            return False
        streams = [[stream for stream in self._phase.streams if name in stream.workers] for name in team.members]
        if len({frozenset(stream.source for stream in own) for own in streams if own}) > 1:
            return True
        return not team.group.stragglers and any(map(self._keeps_shares, set(itertools.chain(*streams))))

    def _lay(self, stream: Stream) -> list[Lane]:
        """The source's policy deals to targets. A pipeline, or an ensemble that votes, is one target."""
        parts: dict[str, tuple[list[int], list[str]]] = {}
        targets = 0
        for name in stream.workers:
            team, group = self.team_of[name], self._workers[name].group
            is_common = team.is_staged or bool(group and group.votes and not self._phase.trains)
            key = group.name if group and (is_common or team.is_pooled) else name
            own, receivers = parts.setdefault(key, ([], []))
            if not (is_common and own):
                own.append(targets)
                targets += 1
            receivers[:] = team.members if team.is_staged else [*receivers, name]
        schedule = self._schedule(stream, targets)
        if schedule.shares:
            seeds = {target: self._own_seed(receivers[0]) for own, receivers in parts.values() for target in own}
            schedule = replace(schedule, own_seeds=tuple(seeds[target] for target in range(targets)))
        self.schedules[stream.source] = schedule
        endless = replace(schedule, epochs=ENDLESS)
        return [
            Lane(endless if self._draws_rounds(self.team_of[receivers[0]]) else schedule, own, receivers)
            for own, receivers in parts.values()
        ]

    def _own_seed(self, member: str) -> str | None:
        team = self.team_of[member]
        if not self._draws_rounds(team):
            return None
        return participant_seed(self._experiment.seed, self._phase.name, team.members.index(member))

    def _schedule(self, stream: Stream, targets: int) -> Schedule:
        experiment, phase = self._experiment, self._phase
        cuts = []
        if stream.shares:
            cuts = [0, *itertools.accumulate(stream.shares)]
        elif self._keeps_shares(stream) or (targets == 1 and self._draws_rounds(self.team_of[stream.workers[0]])):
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


def _passes_in_round(group: Group) -> int | None:
    """None if a round is `every` batches."""
    return group.local_epochs or (1 if group.has_default_every else None)
