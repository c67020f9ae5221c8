"""The main server's side of a team's checks: it looks at the triggers, and has the team validate, save or stop."""

import copy
from collections import defaultdict, deque
from collections.abc import Generator, Iterable
from dataclasses import replace

from orchestrator.domain.experiment import Phase
from orchestrator.protocol import reports
from orchestrator.protocol.aggregation import SaveServers
from orchestrator.protocol.message import Received
from orchestrator.protocol.personal_files import PERSONAL
from orchestrator.protocol.record import Validation, with_scores
from orchestrator.protocol.saved_state import OptimizerStorage
from orchestrator.protocol.streaming import PoolPosition
from orchestrator.protocol.tensor_files import Stored, prefixed, unpack
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.server.checkpoint_keeper import CheckpointKeeper
from orchestrator.runtime.server.control_state import Check
from orchestrator.runtime.server.history import Line
from orchestrator.runtime.server.liveness import NAMED
from orchestrator.runtime.server.own_scores import Scored, summarised
from orchestrator.runtime.server.participant_checks import Answers, ParticipantChecks, Standing
from orchestrator.runtime.server.row_requests import rows_to_validate, unvalidated
from orchestrator.runtime.server.run import Run
from orchestrator.runtime.server.scores import scores
from orchestrator.runtime.server.teams import Team
from orchestrator.runtime.transport.roles import Leadership

# The steps of a check yield whom they wait for, and are sent an answer from each of those who have not left.
Steps = Generator[list[str], Answers, None]

# An automatic checkpoint leaves an optimizer's state on its device if it is over either of these.
STATE_BYTES = 256 << 10
TEAM_STATE_BYTES = 2 << 20  # when shared out among the team


class TriggerEvaluator:
    def __init__(self, leadership: Leadership, run: Run, phase: Phase, team: Team, keeper: CheckpointKeeper) -> None:
        self._leadership, self._reporter, self._keeper = leadership, run.reporter, keeper
        self._phase, self._team = phase, team
        self.state = keeper.rewind()
        self.participants = ParticipantChecks(leadership.send, run, phase, team, keeper.latest)
        self.attendees: list[str] = []  # of the check in progress
        self._own_scores: list[Scored] | None = None  # of that check, once they have been asked for
        self._state_before = self.state  # that check
        self._validations: list[Validation] = []  # of that check, which go into the history once it is sure to count
        self._stale_answers: set[str] = set()  # those that still owe one to an abandoned check
        self._has_gaps_in_pools = False
        self._inbox: dict[str, deque[Received[reports.AtCheck]]] = defaultdict(deque)
        self._steps: Steps | None = None
        self._awaited: list[str] = []

    @property
    def final_standing(self) -> Standing:
        """The participants as they were with the weights that the team ends with."""
        return self.participants.best if self.state.keeps_best else self.participants.last

    def on_report(self, received: Received[reports.AtCheck]) -> None:
        if received.sender in self._stale_answers:
            self._stale_answers.remove(received.sender)
            return
        self._inbox[received.sender].append(received)
        self._go_on()

    def on_left(self, names: set[str]) -> None:
        for name in names:
            self._inbox.pop(name, None)
        self.attendees = [name for name in self.attendees if name not in names]
        self._awaited = [name for name in self._awaited if name not in names]
        self.state.has_had_absences = self._has_gaps_in_pools = True
        self._go_on()

    def _abandon_check(self) -> None:
        """No attendee with rows is left. The group's server starts the same check again, with others."""
        self.state = replace(self._state_before, totals=self.state.totals, open_epochs=self.state.open_epochs)
        self.state.has_had_absences = True
        for name in self.attendees:
            self._leadership.send(name, reports.Proceed(self.state.has_ended, self.state.keeps_best))
        self._steps, self._validations = None, []
        self._stale_answers.update(self._awaited)
        self._awaited, self.attendees = [], []
        for name in list(self._stale_answers):
            if self._inbox[name]:
                self._inbox[name].popleft()
                self._stale_answers.remove(name)

    def _go_on(self) -> None:
        while self._steps or self._start_check():
            assert self._steps
            if not any(self._team.lanes[name] for name in self.attendees):
                self._abandon_check()
                continue
            if not all(self._inbox[name] for name in self._awaited):
                return
            try:
                self._awaited = self._steps.send([self._inbox[name].popleft() for name in self._awaited])
            except StopIteration:
                self._steps, self.attendees = None, []

    def _start_check(self) -> bool:
        """The first to arrive says who else will."""
        arrival = next((queue[0].message for queue in self._inbox.values() if queue), None)
        if not isinstance(arrival, reports.CheckReached):
            return False
        self.attendees = list(self._team.members)
        if arrival.attendees is not None:
            generations = arrival.attendees.items()
            self.attendees = [name for name, each in generations if each == self._leadership.generation_of(name)]
        if not self._team.has_fixed_attendance:
            self._state_before = copy.deepcopy(self.state)
        self._steps = self._check()
        self._awaited = next(self._steps)
        return True

    def _check(self) -> Steps:
        controls, state = self._phase.controls, self.state
        arrivals = self._note_arrivals((yield self.attendees))
        first = arrivals[0]
        self._own_scores = None
        check = Check(controls, state, max(arrival.progress for arrival in arrivals))
        is_edited = any(arrival.is_edited for arrival in arrivals)
        is_last_unscored = first.is_final and (is_edited or not check.has_validated())
        if controls.validate and (check.validates() or is_last_unscored):
            yield from self._validate(check, first.bytes)
        if is_edited and state.keeps_best and not (controls.validate and check.is_best):
            cause = "its best weights are kept, and they are from before what its task changed after the loop"
            self._reporter.notice(f"{self._team.name} ends by `no_improvement`, so {cause}")
        if first.is_final:
            self._require_loss()
        else:
            check.settle_end()
        saves = check.saves()
        if state.has_ended and controls.validate and not check.has_validated():
            yield from self._validate(check, first.bytes)
        if check.is_best:
            yield from self._keep_best()
        if first.is_final:
            self.participants.last = yield from self._standing()
        if saves or (first.is_automatic and first.is_restartable):
            yield from self._save(check, is_asked_for=saves)
        elif first.is_automatic:
            personal = yield from self.participants.fetch_personal(self.attendees)
            weights = yield from self._fetch_weights()
            self._keeper.keep_weights(check.now, weights | prefixed(PERSONAL, personal.tensors()))
        self._record_validations()
        for name in self.attendees:
            self._leadership.send(name, reports.Proceed(state.has_ended, state.keeps_best))

    def _note_arrivals(self, answers: Answers) -> list[reports.CheckReached]:
        arrivals = []
        for received in answers:
            arrival = received.message
            assert isinstance(arrival, reports.CheckReached)
            self.state.totals[received.sender] = arrival.total
            self._keeper.history.add_losses(received.sender, arrival.finished_epochs)
            self.state.open_epochs[received.sender] = arrival.open_epochs
            arrivals.append(arrival)
        return arrivals

    def _validate(self, check: Check, exchanged: int | None) -> Steps:
        """If a member leaves meanwhile, the others start again, or its share of the rows would be missing."""
        answers: Answers = []
        asked: list[str] = []
        while not asked or len(answers) < len(asked):
            asked = self.attendees
            if self.participants.deals_common_rows:
                self.participants.deal_common_rows(asked)
            else:
                for name, rows in rows_to_validate(self._phase, self._team, asked).items():
                    self._leadership.send(name, reports.Validate(rows))
            answers = yield asked
        results = [result for each in answers for result in _results(each.message)]
        own_scores = self._own_scores = yield from self.participants.score_own_rows(self.attendees)
        rows_scored = sum(result.loss.rows for result in results)
        validation = Validation(
            iteration=check.now.iteration,
            epoch=check.now.epoch,
            round=check.now.round if self._team.group else None,
            bytes=exchanged,
            seconds=round(self._keeper.history.earlier_seconds + self._reporter.phase_seconds(), 3),
            absent=unvalidated(self._phase, self._team, asked),
            own_rows=summarised(own_scores) if own_scores else None,
            loss=sum(result.loss.loss for result in results) / rows_scored if rows_scored else None,
        )
        if self._team.draws_in_secret:  # A round's time would tell how many it drew.
            validation = replace(validation, seconds=None)
        validation = with_scores(validation, scores(result.scores for result in results))
        if validation.absent and validation.absent != self.state.unvalidated:
            lacking = "personal tensors" if self.participants.has_personal else "own rows"
            cause = f"validations of {self._team.name} lack the {lacking} of {', '.join(validation.absent[:NAMED])}"
            self._reporter.notice(f"from round {check.now.round}, {cause}, so they do not compare with earlier ones")
        self._validations.append(validation)
        check.note_validation(validation)
        self._require_score(validation)

    def _keep_best(self) -> Steps:
        standing = yield from self._standing()
        if self._team.has_fixed_attendance:
            for name in self._team.holders(self.attendees):
                self._leadership.send(name, reports.KeepAsBest())
        else:  # Whichever member kept them might be away when they are wanted.
            self._keeper.best = yield from self._fetch_weights()
        self.participants.best = standing

    def _standing(self) -> Generator[list[str], Answers, Standing]:
        if self._own_scores is None:
            self._own_scores = yield from self.participants.score_own_rows(self.attendees)
        personal = yield from self.participants.fetch_personal(self.attendees)
        absent = [name for name in self._team.members if name not in self.attendees and self._team.lanes[name]]
        return Standing(personal, self._own_scores, absent if personal or self._phase.participant_holdout else [])

    def _fetch_weights(self) -> Generator[list[str], Answers, dict[str, Stored]]:
        answers: Answers = []
        while not answers:
            holders = self._team.holders(self.attendees)
            for name in holders:
                self._leadership.send(name, reports.SendWeights())
            answers = yield holders
        return {name: tensor for each in answers for name, tensor in unpack(each.payload)[0].items()}

    def _save(self, check: Check, is_asked_for: bool) -> Steps:
        servers = self._team.servers
        most_bytes = None if is_asked_for else min(STATE_BYTES, TEAM_STATE_BYTES // len(self._team.members))

        def storage_for(names: Iterable[str]) -> OptimizerStorage:
            files = self._keeper.stored_optimizer_files
            return OptimizerStorage(most_bytes, tuple(files[name] for name in names if name in files))

        yield from self.participants.fetch_personal(self.attendees)
        answers: Answers = []
        asked: list[str] = []
        while not asked or len(answers) < len(asked):
            asked, holders = [*self.attendees, *servers], self._team.holders(self.attendees)
            for name in self.attendees:
                self._leadership.send(name, reports.SaveState(name in holders, storage_for([name])))
            if servers:
                self._leadership.send(servers[0], SaveServers(storage_for(servers)))
            answers = yield asked
            for received in answers:
                if isinstance(received.message, reports.MemberSaved):
                    self._note_pools(received.message.pool_numbers)
        self._close_gaps_in_pools()
        self._record_validations()
        self._keeper.save(check.now, self.state, answers, is_asked_for, self.participants.checkpoint_tensors())

    def _record_validations(self) -> None:
        self._keeper.history.add(Line(self._validations))
        self._validations = []

    def _close_gaps_in_pools(self) -> None:
        """A member that has left never says which batches it had taken."""
        if self._has_gaps_in_pools:
            for source, position in self.state.pools.items():
                self.state.pools[source] = PoolPosition(max((position.first - 1, *position.later)) + 1)
        self._has_gaps_in_pools = False

    def _note_pools(self, numbers: dict[str, list[int]]) -> None:
        for source, more in numbers.items():
            position = self.state.pools.get(source, PoolPosition())
            first = position.first
            taken = {number for number in (*position.later, *more) if number >= first}
            while first in taken:
                taken.remove(first)
                first += 1
            self.state.pools[source] = PoolPosition(first, tuple(sorted(taken)))

    def _require_score(self, validation: Validation) -> None:
        end, has_score = self._phase.controls.end, self.state.score is not None
        if end and end.watches_score and not has_score:
            raise RuntimeFault(f"{self._team.name} has no score to validate, so `score_above` cannot fire. Remove it.")
        if end and end.watches_improvement and not has_score and validation.loss is None:
            cause = f"{self._team.name} has no loss or score to validate, so `no_improvement` cannot fire"
            raise RuntimeFault(f"{cause}. Have the task's predict return its answers, or remove `validation`.")

    def _require_loss(self) -> None:
        controls = self._phase.controls
        if not controls.end or self.state.total.rows:
            return
        for part in controls.end.parts():
            if part.loss_below is not None or (part.no_improvement and not controls.validate):
                cause = f"the task of {self._team.name} reported no loss, so `end` could not act on it"
                raise RuntimeFault(f"{cause}. Call context.report_loss, or change the trigger.")


def _results(answer: reports.AtCheck) -> list[reports.Validated]:
    if isinstance(answer, reports.EachScored):
        return list(answer.results.values())
    return [answer] if isinstance(answer, reports.Validated) else []
