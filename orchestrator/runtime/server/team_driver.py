"""One team's way through a phase. A fault takes it back to its own checkpoint, and touches no other team."""

import enum
import time

from orchestrator.protocol import reports
from orchestrator.protocol.filenames import PREDICTIONS_FOLDER
from orchestrator.protocol.message import Received
from orchestrator.protocol.orders import FetchWeights
from orchestrator.protocol.privacy import Receipt
from orchestrator.protocol.saved_state import LossSum, MemberState
from orchestrator.protocol.status import GroupStatus, Status
from orchestrator.protocol.streaming import DropLanes
from orchestrator.protocol.tensor_files import pack, unpack
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.absence import advice_on_absence
from orchestrator.runtime.server.checkpoint_keeper import CheckpointKeeper
from orchestrator.runtime.server.history import Line
from orchestrator.runtime.server.liveness import restarted
from orchestrator.runtime.server.orders import PhaseOrders, TeamOrders
from orchestrator.runtime.server.preparation import Preparation
from orchestrator.runtime.server.presence import Presence
from orchestrator.runtime.server.private_team import PrivateTeam
from orchestrator.runtime.server.reposition import after_absence
from orchestrator.runtime.server.sources import Sources
from orchestrator.runtime.server.teams import Team
from orchestrator.runtime.server.trigger_evaluator import TriggerEvaluator
from orchestrator.runtime.transport.roles import Leadership


class Stage(enum.Enum):
    WAITING = enum.auto()  # for its members, servers and sources to answer
    PREPARING = enum.auto()
    RUNNING = enum.auto()
    FETCHING = enum.auto()  # its final weights
    DONE = enum.auto()


class TeamDriver:
    """For a team that needs all its members."""

    stage: Stage
    _preparation: Preparation

    def __init__(self, leadership: Leadership, orders: PhaseOrders, sources: Sources, team: Team) -> None:
        self.team = team
        self.keeper = CheckpointKeeper(orders.run, orders.phase, team)
        self.private = PrivateTeam(team) if team.is_private else None
        self.restarts = 0
        self.weights = b""  # those that it ends with
        self._leadership, self._common, self._sources = leadership, orders, sources
        self._run, self._phase = orders.run, orders.phase
        self._presence = Presence(leadership, sources, team)
        self._failures = 0  # since it last got to a new checkpoint
        self._failed_at = self._saved_iteration()
        self._wait(since_ping=0)

    def needed(self) -> set[str]:
        """Those whose silence or failure holds it up. In prediction, a finished member may still owe its ballot."""
        if self.stage is Stage.DONE and self._phase.trains:
            return set()
        return {*self.team.servers, *(name for member in self.active for name in self._presence.needs(member))}

    def status_of(self, member: str) -> Status:
        """Until a member has said how far it is, its checkpoint does."""
        status = self._leadership.members[member].status
        saved = self.keeper.latest.notes.members.get(member) if self.keeper.latest else None
        if status.done is None and saved:
            return Status(done=saved.position.done, skipped=saved.position.skipped, counters=saved.log.counters)
        return status

    def group_status(self) -> GroupStatus:
        reporter = (self.team.servers or self.team.members)[0]
        status = self._final_status or self._leadership.members[reporter].status.group or GroupStatus()
        return self.private.group_status(status) if self.private else status

    def look(self) -> set[str]:
        """Returns those whose restart has sent it back to its checkpoint."""
        if self.stage is Stage.WAITING:
            self._start_if_possible()
        elif self.needed() and (dead := self._restarted()):
            self._restart(dead)
            return dead
        return set()

    def start_lanes(self) -> None:
        if self.stage is Stage.PREPARING and self._preparation.is_done:
            self._preparation.start_lanes()
            self.stage = Stage.RUNNING

    @property
    def is_prepared(self) -> bool:
        """A team that resumes at its very end may even be done before the others are ready."""
        return self._preparation.is_done if self.stage is Stage.PREPARING else self.stage is not Stage.WAITING

    def on_report(self, received: Received[reports.Report]) -> None:
        if self.private:
            received = self.private.screened(received)
        sender, report = received.sender, received.message
        if isinstance(report, reports.AtCheck):
            self.evaluator.on_report(Received(sender, report, received.payload))
        elif isinstance(report, reports.Notice):
            self._run.reporter.notice(f"{self._run.labels[sender]} {report.text}")
        elif isinstance(report, reports.PredictionPart):
            name = f"{PREDICTIONS_FOLDER}/{self._phase.name}/{report.name}.safetensors"
            self._run.reporter.store(name, bytes(received.payload))
        elif isinstance(report, reports.LatestWeights):
            self.keeper.keep_weights(report.progress, unpack(received.payload)[0])
        elif isinstance(report, reports.Draws):
            self.keeper.history.add(Line(draws=report.rounds))
        elif isinstance(report, reports.MemberResult):
            self.results[sender] = report
        elif isinstance(report, reports.GroupFinished):
            self._on_group_finished(report)
        elif isinstance(report, reports.PayForRound):
            self._run.ledger.pay(self.team.name, self._phase.name)
            self._leadership.send(sender, Receipt())
        elif isinstance(report, reports.UpdateSize) and self.private:
            self.private.update_bytes = report.bytes
        elif isinstance(report, reports.FinalWeights):
            self._final_files[sender] = bytes(received.payload)
        else:
            self._on_preparing(sender, report)
        self._finish_if_possible()

    def restart_point(self) -> str:
        latest = self.keeper.latest
        return f"{self.team.name} at iteration {latest.notes.progress.iteration}" if latest else ""

    def _wait(self, since_ping: int) -> None:
        self.stage = Stage.WAITING
        self.active = list(self.team.members)  # those that have started, or are to
        self.evaluator = TriggerEvaluator(self._leadership, self._run, self._phase, self.team, self.keeper)
        self.results: dict[str, reports.MemberResult] = {}
        self._since_ping = since_ping
        self._waiting_since = time.monotonic()
        self._final_status: GroupStatus | None = None
        self._final_files: dict[str, bytes] = {}
        self._holders: list[str] = []

    def _start_if_possible(self) -> None:
        heard, everyone = self._leadership.members, (*self.team.members, *self.team.servers)
        if any(heard[name].has_restarted for name in everyone):
            self._leadership.start_afresh(everyone)
        elif all(heard[name].has_answered for name in self.team.servers) and (starters := self._starters()):
            self._prepare(starters)

    def _starters(self) -> list[str]:
        """None yet, if it is empty."""
        are_there = all(self._presence.can_start(name, self._since_ping) for name in self.team.members)
        return self.team.members if are_there else []

    def _prepare(self, starters: list[str]) -> None:
        self.stage, self.active = Stage.PREPARING, list(starters)
        self.evaluator.state.has_had_absences |= starters != self.team.members
        for name in starters:
            self._presence.note_started(name)
        orders = TeamOrders(self._common, self.team, self.keeper.latest, starters)
        self._preparation = Preparation(self._leadership, orders, {name: self._saved_state(name) for name in starters})

    def _saved_state(self, name: str) -> MemberState | None:
        if not self.keeper.latest:
            return None
        notes = self.keeper.latest.notes
        if name in notes.absent:
            return self._returning_state(name, None, notes.servers[self.team.servers[0]].turn)
        return notes.members[name]

    def _returning_state(self, name: str, last: Status | None, turn: int) -> MemberState:
        saved = self.keeper.latest.notes.members.get(name) if self.keeper.latest else None
        state = after_absence(self.team, name, saved or MemberState(), last, turn)
        state.log.total = self.evaluator.state.totals.get(name, LossSum())
        state.log.epochs = self.evaluator.state.open_epochs.get(name, {})
        return state

    def _on_preparing(self, sender: str, report: reports.Report) -> None:
        if self.stage is Stage.PREPARING:
            self._preparation.on_report(sender, report)

    def _on_group_finished(self, report: reports.GroupFinished) -> None:
        self._final_status = report.status

    def _finish_if_possible(self) -> None:
        if self.stage in (Stage.PREPARING, Stage.RUNNING) and all(name in self.results for name in self.active):
            if self.team.servers and not self._final_status:
                return
            self._final_status = self._final_status or self.results[self.active[0]].group
            self.stage = Stage.FETCHING if self._phase.trains else Stage.DONE
        if self.stage is not Stage.FETCHING:
            return
        if not self._holders or not set(self._holders) <= set(self.active):
            self._holders = self.team.holders(self.active)
            for name in self._holders:
                self._leadership.send(name, FetchWeights())
        if all(name in self._final_files for name in self._holders):
            weights = self._joined([self._final_files.pop(name) for name in self._holders])
            controls = self._phase.controls
            if self.private and controls.decides_by_validation(controls.end):
                self._run.ledger.pay_for_unmade(self.team.name, self._phase.name, self.group_status().rounds)
            self.weights = self._run.ledger.stamped(self.team.name, weights)
            self.keeper.store_draws()
            self.stage = Stage.DONE

    def _joined(self, files: list[bytes]) -> bytes:
        if self.keeper.best and self.evaluator.state.keeps_best:
            return pack(self.keeper.best, unpack(files[0])[1])
        if len(files) == 1:
            return files[0]
        return pack({name: each for file in files for name, each in unpack(file)[0].items()}, unpack(files[0])[1])

    def _restarted(self) -> set[str]:
        dead = {name for name in self.team.servers if self._leadership.members[name].has_restarted}
        return dead.union(*map(self._presence.restarted, self.active))

    def _restart(self, dead: set[str]) -> None:
        death, group = restarted(dead, self._run.labels), self.team.group
        if group and group.is_direct and dead.intersection(self.team.members):
            cause = f"{death}, and the {group.strategy} of {group.name} cannot go on without it"
            raise RuntimeFault(f"{cause}. See `deploy logs`, then `deploy run --resume`.")
        if not self._phase.trains:
            raise death  # Nothing is lost if a whole prediction is repeated.
        has_progressed = self._saved_iteration() != self._failed_at
        self._failures = 1 if has_progressed else self._failures + 1
        self._failed_at = self._saved_iteration()
        retries = self._run.experiment.retries
        if self._failures > retries:
            cause = f"{death}, and experiment.retries ({retries}) is used up"
            raise RuntimeFault(f"{cause}. See `deploy logs` for why.{advice_on_absence(self._run, dead, self._phase)}")
        self.restarts += 1
        self._start_again()

    def _start_again(self) -> None:
        self._drop_lanes(self.team.members, self._leadership.start_afresh((*self.team.members, *self.team.servers)))
        self._wait(since_ping=self._leadership.pings + 1)

    def _drop_lanes(self, members: list[str], generation: int) -> None:
        workers: dict[str, list[str]] = {}
        for name in members:
            for source in self.team.lanes[name]:
                workers.setdefault(source, []).append(name)
        for source in filter(self._sources.is_ready, workers):
            self._leadership.send(source, DropLanes(generation, tuple(workers[source])))

    def _saved_iteration(self) -> int:
        return self.keeper.latest.notes.progress.iteration if self.keeper.latest else 0
