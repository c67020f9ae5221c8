"""Write the orders that each source, member and server gets at the start of a phase."""

import hashlib
from dataclasses import replace

from orchestrator.domain.codec import from_json
from orchestrator.domain.experiment import Phase, Stream
from orchestrator.domain.model import FITTED
from orchestrator.protocol.orders import (
    LaneOrder,
    MemberOrder,
    Piece,
    PoolPosition,
    RowRequest,
    SourceOrder,
    TeamOrder,
    Vote,
)
from orchestrator.protocol.saved_state import MemberState
from orchestrator.protocol.tensor_files import unpack
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.teams import Lane, Roster, Team
from orchestrator.runtime.server.trigger_evaluator import TriggerEvaluator
from orchestrator.statistics import whole_blocks


class Orders:
    def __init__(self, run: Run, phase: Phase, roster: Roster, referees: dict[str, TriggerEvaluator]) -> None:
        """`referees` go by the name of any member or server."""
        self._run, self._phase, self._roster, self._teams, self._referees = run, phase, roster, roster.team_of, referees
        self._settings = replace(phase, streams=())
        self._weights: dict[str, tuple[str | None, bytes]] = {}
        self._measuring: dict[str, bool] = {}
        self._streams = {stream.source: stream for stream in phase.streams}
        traced = (stream.source for stream in phase.streams if not stream.own_rows)
        self._numbers = {source: number for number, source in enumerate(traced)}
        self.voters: dict[str, list[str]] = {}
        if not phase.trains:
            for name in self._teams:
                if (group := run.workers[name].group) and group.votes:
                    self.voters.setdefault(group.name, []).append(name)

    def for_source(self, stream: Stream) -> SourceOrder:
        key, lanes = f"{self._phase.name}/{stream.source}", self._roster.lanes[stream.source]
        pieces = {"training": Piece(self._run.pieces[key], stream.rows)}
        if stream.held:
            pieces["validation"] = Piece(self._run.pieces[f"{key}/held"], stream.held[1] - stream.held[0])
        if name := self._run.pieces.get(f"{key}/statistics"):
            pieces["statistics"] = Piece(name, len(whole_blocks(stream.start, stream.stop)))
        return SourceOrder(
            schedule=lanes[0].schedule,
            pieces=pieces,
            row_bytes=4 * self._phase.data.width,
            lanes=tuple(self._for_lane(stream.source, lane) for lane in lanes),
        )

    def for_member(self, name: str) -> MemberOrder:
        team, experiment, state = self._teams[name], self._run.experiment, self._referees[name].state
        return MemberOrder(
            team=self.for_server(name),
            is_joint=team.group is not None,
            counts=team.counts[name],
            rows=sum(lane.rows for lane in team.lanes[name].values()),
            has_ended=state.has_ended,
            ends_with_best=state.keeps_best,
            holds_weights=name in team.holders,
            has_private_rows=any(self._streams[source].own_rows for source in team.counts[name]),
            batch_size=experiment.batch_size,
            stall_timeout=experiment.stall_timeout,
            weights=self.weights(name)[0],
            fit=self._run.fit(self._phase, name),
            validation=self._validation_rows(team, name),
            statistics=self._rows_to_measure(team, name) if self._measures(team) else None,
            streams={source: self._numbers[source] for source in team.counts[name] if source in self._numbers},
            vote=self._vote(name),
        )

    def for_server(self, name: str) -> TeamOrder:
        team, start = self._teams[name], self._referees[name].start
        lanes = [lane for own in team.lanes.values() for lane in own.values()]
        return TeamOrder(
            worker=self._run.workers[name],
            phase=self._settings,
            seed=self._run.experiment.seed,
            members=tuple(team.members),
            planned=team.planned,
            turns=team.turns,
            epochs=team.epochs,
            is_pooled=team.is_pooled,
            is_paced=team.is_paced,
            saved=start.parts[name] if start else None,
            rows_per_turn=sum(lane.rows * lane.schedule.epochs for lane in lanes) / max(1, team.turns),
            fullest_batch=min(self._run.experiment.batch_size, max(lane.rows for lane in lanes)),
            is_even={*map(team.batches, team.members)} <= {0, team.turns},
        )

    def state(self, name: str) -> bytes:
        start = self._referees[name].start
        return start.state(name, self._teams[name]) if start else b""

    def weights(self, name: str) -> tuple[str | None, bytes]:
        """The hash and the content of those that a member starts from."""
        team, start = self._teams[name].name, self._referees[name].start
        if team not in self._weights:
            content = start.weights() if start else self._run.weights.get(team, b"")
            self._weights[team] = hashlib.sha256(content).hexdigest() if content else None, content
        return self._weights[team]

    def _for_lane(self, source: str, lane: Lane) -> LaneOrder:
        referee, positions = self._referees[lane.workers[0]], {}
        for name in lane.workers:
            start = self._referees[name].start
            positions[name] = from_json(MemberState, start.parts[name]).position.taken.get(source, 0) if start else 0
        pool = referee.state.pools.get(source, PoolPosition()) if self._teams[lane.workers[0]].is_pooled else None
        return LaneOrder(tuple(lane.targets), positions, pool)

    def _validation_rows(self, team: Team, name: str) -> tuple[RowRequest, ...]:
        """At a meeting all members have the same weights, so those that one file feeds split its rows among them."""
        requests: dict[str | None, RowRequest] = {}
        for source in team.counts[name]:
            if held := self._streams[source].held:
                file = self._file(source)
                sharers = [each for each in team.members if file in map(self._file, team.counts[each])]
                first, step = (0, 1) if team.is_pipeline else (sharers.index(name), len(sharers))
                requests.setdefault(file, RowRequest(source, "validation", 0, held[1] - held[0], first, step))
        return tuple(requests.values())

    def _measures(self, team: Team) -> bool:
        """Whether its tasks' hooks, if they have any, must be measured. Layers that have statistics keep them."""
        if team.name not in self._measuring:
            models = [self._phase.adapt(self._run.workers[name].model) for name in team.members]
            weights = self.weights(team.members[0])[1]
            is_fitted = bool(weights) and any(name.startswith(FITTED) for name in unpack(weights)[0])
            needs = any(each.has_fitted_loss or (each.has_fitted_layers and not is_fitted) for each in models)
            self._measuring[team.name] = self._phase.trains and bool(models[0].task) and needs
        return self._measuring[team.name]

    def _rows_to_measure(self, team: Team, name: str) -> tuple[RowRequest, ...]:
        """A member that keeps a share sees no other. Members that take turns split the rows among them."""
        requests = []
        for source, lane in team.lanes[name].items():
            stream, rows = self._streams[source], lane.schedule.share(lane.targets[0])
            sharers = [each for each in team.members if source in team.lanes[each]]
            if stream.own_rows:  # its statistics are told of whole blocks only, so one member measures those
                if name == sharers[0] and f"{self._phase.name}/{source}/statistics" in self._run.pieces:
                    requests.append(RowRequest(source, "statistics", 0, len(whole_blocks(stream.start, stream.stop))))
            elif lane.schedule.shares and not (team.is_pipeline or team.is_pooled):
                requests.append(RowRequest(source, "training", rows.start, rows.stop))
            else:
                requests.append(
                    RowRequest(source, "training", rows.start, rows.stop, sharers.index(name), len(sharers))
                )
        return tuple(requests)

    def _first_sample(self, stream: Stream) -> int:
        """Rows of different files are different samples."""
        return (list(self._streams).index(stream.source) + 1) << 40 if stream.own_rows else 0

    def _file(self, source: str) -> str | None:
        """The one that its validation rows are from, if that is a file of its own."""
        return source if self._streams[source].own_rows and not self._phase.validation_file else None

    def _vote(self, name: str) -> Vote | None:
        group = self._run.workers[name].group
        if not group or group.name not in self.voters:
            return None
        own = [self._streams[source] for source in self._teams[name].counts[name]]
        starts = {
            each.source: index << 40 if group.tiles else each.start + self._first_sample(each)
            for index, each in enumerate(own)
        }
        return Vote(tuple(self.voters[group.name]), starts)
