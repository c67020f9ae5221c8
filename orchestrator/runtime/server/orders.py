"""Write the orders that each source, member and server gets when it is to start on a phase."""

import hashlib
from dataclasses import replace

from orchestrator.domain.experiment import Phase
from orchestrator.domain.tensor_names import FITTED
from orchestrator.protocol import personal_files
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.orders import MemberOrder, Piece, ServerOrder, SourceOrder, TeamOrder, Vote
from orchestrator.protocol.saved_state import MemberState
from orchestrator.protocol.streaming import LaneOrder, PoolPosition
from orchestrator.protocol.tensor_files import unpack
from orchestrator.runtime.server.checkpoint import Checkpoint
from orchestrator.runtime.server.control_state import ControlState
from orchestrator.runtime.server.homes import participants_of
from orchestrator.runtime.server.row_requests import rows_to_measure
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.teams import Roster, Team
from orchestrator.statistics import whole_blocks

FILE_BITS = 40  # A sample's number has its row below these, and its file or tile above.


class PhaseOrders:
    """What is the same for the whole phase."""

    def __init__(self, run: Run, phase: Phase, roster: Roster) -> None:
        self.run, self.phase, self._roster = run, phase, roster
        self.streams = {stream.source: stream for stream in phase.streams}
        # A prediction may go without some streams, and the others keep their numbers.
        written = next(each for each in run.experiment.phases if each.name == phase.name)
        traced = (stream.source for stream in written.streams if not stream.own_rows)
        self.stream_numbers = {source: number for number, source in enumerate(traced)}
        self.voters: dict[str, list[str]] = {}
        for name in roster.team_of:
            group = run.workers[name].group
            if group and group.votes and not phase.trains:
                self.voters.setdefault(group.name, []).append(name)

    def for_source(self, source: str) -> SourceOrder:
        stream, names, key = self.streams[source], self.run.pieces, f"{self.phase.name}/{source}"
        pieces = {"training": Piece(names[key], stream.rows)}
        if stream.held:
            start, stop = stream.held
            pieces["validation"] = Piece(names[f"{key}/held"], stop - start)
        if any(stream.own_shares):
            pieces["own"] = Piece(names[f"{key}/own"], sum(stream.own_shares))
        if name := names.get(f"{key}/statistics"):
            pieces["statistics"] = Piece(name, len(whole_blocks(stream.start, stream.stop)))
        return SourceOrder(self._roster.schedules[source], pieces, self.phase.data.row_bytes)

    def vote(self, name: str) -> Vote | None:
        group = self.run.workers[name].group
        if not group or group.name not in self.voters:
            return None
        starts = {}
        for index, source in enumerate(self._roster.team_of[name].lanes[name]):
            stream = self.streams[source]
            if group.tiles:
                starts[source] = index << FILE_BITS
            else:  # Rows of different files are different samples.
                file = list(self.streams).index(source) + 1 if stream.own_rows else 0
                starts[source] = (file << FILE_BITS) + stream.start
        return Vote(tuple(self.voters[group.name]), starts)


class TeamOrders:
    """For a team that starts from its checkpoint, or else from the start of the phase."""

    def __init__(self, common: PhaseOrders, team: Team, checkpoint: Checkpoint | None, starters: list[str]) -> None:
        self._common, self._run, self._phase = common, common.run, common.phase
        self.team, self._checkpoint, self._starters = team, checkpoint, starters
        self._controls = checkpoint.notes.controls if checkpoint else ControlState()
        weights = checkpoint.weights() if checkpoint else self._run.weights.get(team.name, b"")
        self.weights, self._personal = personal_files.split(weights)
        self._digest = hashlib.sha256(self.weights).hexdigest() if self.weights else None
        self._order = self._team_order()
        self._measures = self._must_measure_hooks()
        self._holders = team.holders(starters)

    def for_server(self, name: str) -> ServerOrder:
        saved = self._checkpoint.notes.servers[name] if self._checkpoint else None
        return ServerOrder(self._run.workers[name], self._order, saved)

    def for_member(self, name: str, saved: MemberState | None, is_late: bool, measured: Fit | None) -> MemberOrder:
        team, common, experiment = self.team, self._common, self._run.experiment
        statistics = None
        if self._measures:
            statistics = [] if is_late else rows_to_measure(self._phase, team, name, self._starters, self._run.pieces)
        return MemberOrder(
            worker=self._run.workers[name],
            team=self._order,
            saved=saved,
            is_joint=team.group is not None,
            is_late=is_late,
            counts=team.counts[name],
            rows=team.rows(name),
            has_ended=self._controls.has_ended,
            ends_with_best=self._controls.keeps_best,
            speaks_for_team=name in self._holders and not is_late,
            has_private_rows=self._has_private_rows(name),
            batch_size=experiment.batch_size,
            stall_timeout=experiment.stall_timeout,
            weights=self._digest,
            fit=self._run.fit(self._phase, name),
            statistics=None if statistics is None else tuple(statistics),
            loss_statistics=measured,
            streams={source: number for source, number in common.stream_numbers.items() if source in team.lanes[name]},
            vote=common.vote(name),
            local_piece=self._local_piece(name),
        )

    def state_file(self, name: str) -> bytes:
        keeps_best = name in self._holders and self.team.has_fixed_attendance
        state = self._checkpoint.state_file(name, self.team, keeps_best) if self._checkpoint else b""
        if not self._personal or name in self.team.servers:
            return state
        own = self._personal.of(participants_of(self._run.workers[name], self.team))  # It sees no other's.
        return personal_files.joined(state, own)

    def lanes(self, states: dict[str, MemberState | None], is_late: bool) -> dict[str, list[LaneOrder]]:
        """Those of these members, by source."""
        team = self.team
        lanes: dict[tuple[str, tuple[int, ...]], LaneOrder] = {}
        for name, state in states.items():
            for source, lane in team.lanes[name].items():
                key = source, tuple(lane.targets)
                if key not in lanes:
                    pool = self._controls.pools.get(source, PoolPosition()) if team.is_pooled and not is_late else None
                    lanes[key] = LaneOrder(tuple(lane.targets), lane.schedule.epochs, {}, team.is_pooled, pool)
                lanes[key].positions[name] = state.position.taken.get(source, 0) if state else 0
        by_source: dict[str, list[LaneOrder]] = {}
        for (source, _), order in lanes.items():
            by_source.setdefault(source, []).append(order)
        return by_source

    def _team_order(self) -> TeamOrder:
        team, experiment = self.team, self._run.experiment
        lanes = [lane for own in team.lanes.values() for lane in own.values()]
        return TeamOrder(
            phase=replace(self._phase, streams=()),
            seed=experiment.seed,
            members=tuple(team.members),
            planned=team.planned,
            turns=team.turns,
            epochs=team.epochs,
            is_pooled=team.is_pooled,
            is_paced=team.is_paced,
            rows_per_turn=sum(lane.rows * lane.schedule.epochs for lane in lanes) / max(1, team.turns),
            fullest_batch=min(experiment.batch_size, max(lane.rows for lane in lanes)),
            is_even={*map(team.batches, team.members)} <= {0, team.turns},
            rounds=team.rounds,
            population=team.population,
            validates_on_own_files=not self._phase.validation_file and any(map(self._has_private_rows, team.members)),
            without_rows=tuple(name for name in team.members if not team.lanes[name]),
            absent=tuple(name for name in team.members if name not in self._starters),
        )

    def _local_piece(self, name: str) -> Piece | None:
        population, hosts = self.team.population, self._run.topology.hosts
        if not population or hosts[name].device != hosts[population.source].device:
            return None
        return self._common.for_source(population.source).pieces["training"]

    def _has_private_rows(self, name: str) -> bool:
        return any(self._common.streams[source].own_rows for source in self.team.lanes[name])

    def _must_measure_hooks(self) -> bool:
        """Whether its tasks' hooks, if they have any, must be measured. Layers that have statistics keep them."""
        models = [self._phase.adapt(self._run.workers[name].model) for name in self.team.members]
        if not self._phase.trains or not models[0].task:
            return False
        is_fitted = bool(self.weights) and any(name.startswith(FITTED) for name in unpack(self.weights)[0])
        return any(model.has_fitted_loss or (model.has_fitted_layers and not is_fitted) for model in models)
