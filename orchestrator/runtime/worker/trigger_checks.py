"""A member's side of a check, where the main server looks at the triggers and has it validate, save or stop."""

import contextlib
import copy
from collections.abc import Iterator

import torch

from orchestrator.protocol import reports
from orchestrator.protocol.orders import RowRequest
from orchestrator.protocol.saved_state import LossSum
from orchestrator.runtime.learning import random_state
from orchestrator.runtime.learning.snapshot import Snapshot
from orchestrator.runtime.task import Task
from orchestrator.runtime.worker.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.scoring import score
from orchestrator.runtime.worker.strategy import Strategy


class TriggerChecks:
    def __init__(self, participant: Participant, strategy: Strategy, task: Task, checkpoint: MemberCheckpoint) -> None:
        self._participant = participant
        self._strategy = strategy
        self._task = task
        self._checkpoint = checkpoint

    def attend(
        self,
        is_automatic: bool,
        attendees: reports.Attendees | None = None,
        is_final: bool = False,
        is_edited: bool = False,
    ) -> None:
        """Does what the main server says, until it says to proceed."""
        participant, log = self._participant, self._participant.log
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

    def report_weights(self) -> None:
        progress = self._participant.counts.progress
        self._participant.report(reports.LatestWeights(progress), self._checkpoint.weights_file())

    def _obey(self, verdict: reports.Verdict) -> None:
        participant = self._participant
        if isinstance(verdict, reports.Validate):
            participant.report(self._validate(verdict.rows))
        elif isinstance(verdict, reports.KeepAsBest):
            self._checkpoint.keep_as_best()
        elif isinstance(verdict, reports.SendWeights):
            participant.report(reports.WeightsSent(), self._checkpoint.weights_file())
        elif isinstance(verdict, reports.SaveState):
            tensors, state = self._checkpoint.save(verdict)
            participant.report(reports.MemberSaved(state, participant.reader.pool_numbers), tensors)
            participant.reader.pool_numbers = {}

    def _validate(self, requests: tuple[RowRequest, ...]) -> reports.Validated:
        participant, reader = self._participant, self._participant.reader
        sums, total = participant.score_sums.blank(), LossSum()
        with self._leaving_no_trace():
            if participant.own_learner:
                participant.own_learner.module.eval()
            for request in requests:
                for batch in map(reader.decode, reader.lanes.fetch(request)):
                    loss, _ = score(self._task, self._strategy, batch, sums)
                    if loss is not None:
                        total = total.plus(LossSum(loss * len(batch.features), len(batch.features)))
        return reports.Validated(total, sums.to_json())

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """Whether and when a validation happens leaves training as it would have been."""
        participant, context = self._participant, self._task.context
        snapshot = Snapshot(participant.own_learner.module) if participant.own_learner else None
        generators = random_state.capture(context.device, everything=participant.runs_own_code)
        originals = dict(participant.state)
        context.is_training = False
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
