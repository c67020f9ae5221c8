"""A member's side of a check, where the main server looks at the triggers and has it validate, save or stop."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Iterable, Iterator

import torch

from orchestrator.protocol import reports
from orchestrator.protocol.orders import RowRequest
from orchestrator.protocol.saved_state import LossSum
from orchestrator.runtime.learning import random_state
from orchestrator.runtime.learning.serialization import to_file
from orchestrator.runtime.learning.snapshot import Snapshot
from orchestrator.runtime.task import Task
from orchestrator.runtime.worker.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.scoring import score
from orchestrator.runtime.worker.strategy import Strategy

Visit = Callable[[int], contextlib.AbstractContextManager[tuple[Participant, Task]]]


class TriggerChecks:
    def __init__(self, participant: Participant, strategy: Strategy, task: Task, checkpoint: MemberCheckpoint) -> None:
        self._participant = participant
        self._strategy = strategy
        self._task = task
        self._checkpoint = checkpoint
        # In a population, it puts a participant's own state on the model, and gives that participant and its task.
        self.visit: Visit = lambda number: contextlib.nullcontext((participant, task))
        self._as_ended: Snapshot | None = None  # the model when the end fired, in case its task trains on
        if participant.order.has_ended:
            self._note_end()

    @property
    def has_final_check(self) -> bool:
        controls = self._participant.controls
        return bool(controls.validate or controls.end or self._speaks_for_participants)

    @property
    def _speaks_for_participants(self) -> bool:
        return bool(self._participant.personal or self._participant.team.phase.participant_holdout)

    def attend(
        self,
        is_automatic: bool,
        attendees: reports.Attendees | None = None,
        is_final: bool = False,
        is_edited: bool = False,
    ) -> None:
        """Does what the main server says, until it says to proceed."""
        participant, log = self._participant, self._participant.log
        if is_final and self._as_ended and self._checkpoint.has_overrun:
            self._as_ended.restore()
        finished_epochs = log.hand_over_finished_epochs()
        arrival = reports.CheckReached(
            progress=participant.counts.progress,
            bytes=participant.counts.bytes,
            total=log.state.total,
            finished_epochs=finished_epochs,
            open_epochs=log.state.epochs,
            attendees=attendees,
            is_automatic=is_automatic,
            is_restartable=participant.is_restartable,
            is_final=is_final,
            is_edited=is_edited,
        )
        participant.report(arrival)
        while not isinstance(verdict := participant.conversation.take(reports.Verdict).message, reports.Proceed):
            self._obey(verdict)
        self._checkpoint.ends_with_best = verdict.ends_with_best
        if verdict.has_ended and not participant.ending.has_fired:
            participant.ending.has_fired = True
            if not participant.is_restartable:
                self._checkpoint.keep_as_ended()
                self._note_end()

    def report_weights(self) -> None:
        progress = self._participant.counts.progress
        self._participant.report(reports.LatestWeights(progress), self._checkpoint.weights_file())

    def _note_end(self) -> None:
        if self._speaks_for_participants and not self._participant.is_restartable:
            self._as_ended = Snapshot(self._participant.learner.module)

    def _obey(self, verdict: reports.Verdict) -> None:
        participant = self._participant
        if isinstance(verdict, reports.Validate):
            participant.report(self._validate(verdict.rows))
        elif isinstance(verdict, reports.ScoreEach):
            participant.report(self._score_each(verdict.rows))
        elif isinstance(verdict, reports.SendPersonal):
            assert participant.personal
            participant.report(reports.PersonalSent(), to_file(participant.personal.saved()))
        elif isinstance(verdict, reports.KeepAsBest):
            self._checkpoint.keep_as_best()
        elif isinstance(verdict, reports.SendWeights):
            participant.report(reports.WeightsSent(), self._checkpoint.weights_file())
        elif isinstance(verdict, reports.SaveState):
            tensors, state = self._checkpoint.save(verdict)
            participant.report(reports.MemberSaved(state, participant.reader.pool_numbers), tensors)
            participant.reader.pool_numbers = {}

    def _validate(self, requests: tuple[RowRequest, ...]) -> reports.Validated:
        participant, task = self._participant, self._task
        batches = (rows for request in requests for rows in participant.reader.lanes.fetch(request))
        with _leaving_no_trace(participant, task):
            return self._scored(participant, task, batches)

    def _score_each(self, rows: reports.ParticipantRows) -> reports.EachScored:
        host, size = self._participant, self._participant.order.batch_size
        ranges = {
            number: [(first, min(first + size, stop)) for first in range(start, stop, size * rows.step)]
            for number, start, stop in rows.spans
        }
        fetched = host.reader.lanes.fetch_ranges(rows.source, rows.piece, [*itertools.chain(*ranges.values())])
        batches = {number: itertools.islice(fetched, len(own)) for number, own in ranges.items()}
        results = {}
        if host.runs_own_code or host.worker.model.detector:
            for number, own in batches.items():
                with self.visit(number) as (participant, task), _leaving_no_trace(participant, task):
                    results[number] = self._scored(participant, task, own)
        else:  # Scoring changes nothing in such a model, and participants differ only in their personal tensors.
            with _leaving_no_trace(host, self._task):
                for number, own in batches.items():
                    if host.personal:
                        host.personal.load(number)
                    results[number] = self._scored(host, self._task, own)
        for result in results.values():
            del result.scores["pairs"]  # They are large, and only a confusion matrix needs them.
        return reports.EachScored(results)

    def _scored(self, participant: Participant, task: Task, batches: Iterable[bytearray]) -> reports.Validated:
        sums, total = participant.score_sums.blank(), LossSum()
        for batch in map(participant.reader.decode, batches):
            loss, _ = score(task, self._strategy, batch, sums)
            if loss is not None:
                total = total.plus(LossSum(loss * len(batch.features), len(batch.features)))
        return reports.Validated(total, sums.to_json())


@contextlib.contextmanager
def _leaving_no_trace(participant: Participant, task: Task) -> Iterator[None]:
    """Whether and when a validation happens leaves training as it would have been."""
    context = task.context
    snapshot = Snapshot(participant.own_learner.module) if participant.own_learner else None
    generators = random_state.capture(context.device, everything=participant.runs_own_code)
    originals = dict(participant.state)
    context.is_training = False
    if participant.own_learner:
        participant.own_learner.module.eval()
    for name, value in originals.items():  # The hooks see copies, so the task's own references stay as they are.
        participant.state[name] = value.clone() if isinstance(value, torch.Tensor) else copy.copy(value)
    with participant.late_tensors.tentatively() if participant.late_tensors else contextlib.nullcontext():
        yield
    participant.state.clear()
    participant.state.update(originals)
    context.is_training = True
    random_state.restore(*generators)
    if snapshot:
        snapshot.restore()
