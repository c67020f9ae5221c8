"""A worker's side of a meeting, where the main server looks at the triggers and has it validate, save or stop."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

from orchestrator.domain.triggers import Progress
from orchestrator.runtime.learning import random_state
from orchestrator.runtime.learning.snapshot import Snapshot
from orchestrator.runtime.task import Task
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.worker.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.scoring import score
from orchestrator.runtime.worker.strategy import Strategy


class TriggerChecks:
    def __init__(self, participant: Participant, strategy: Strategy, task: Task, checkpoint: MemberCheckpoint) -> None:
        self._participant, self._strategy, self._task, self._checkpoint = participant, strategy, task, checkpoint

    def attend(self, moment: Progress, is_automatic: bool, is_final: bool = False, is_edited: bool = False) -> None:
        """Does what the main server says, until it says that the meeting is over."""
        participant, entries = self._participant, self._participant.ledger.entries
        totals = [sum(entries["losses"]), sum(entries["samples"])]
        verdict = self._ask(
            moment=moment,
            totals=totals,
            is_automatic=is_automatic,
            is_final=is_final,
            is_edited=is_edited,
            is_restartable=participant.is_restartable,
        )
        while True:
            if verdict["is_best"] and participant.order.holds_weights:
                self._checkpoint.keep_as_best()
            if verdict["do"] == "validate":
                verdict = self._ask(**self._validate())
            elif verdict["do"] in ("save", "autosave"):
                self._strategy.save_servers(is_automatic=verdict["do"] == "autosave")
                content, notes = self._checkpoint.save(is_automatic=verdict["do"] == "autosave")
                numbers, participant.reader.numbers = participant.reader.numbers, {}
                verdict = self._ask(content, state=notes, numbers=numbers)
            elif verdict["do"] == "save_weights":
                verdict = self._ask(self._checkpoint.save_weights())
            else:
                break
        self._checkpoint.ends_with_best = verdict["keeps_best"]
        if verdict["do"] == "end" and not participant.ending.has_fired:
            participant.ending.has_fired = True
            if not participant.is_restartable:
                self._checkpoint.keep_as_ended()

    def report_weights(self) -> None:
        """Without a meeting, so that a failed run still leaves them."""
        phase = self._participant.phase
        untyped.send(
            phase, phase.leader, "note", self._checkpoint.save_weights(), weights_at=self._participant.counts.moment
        )

    def _ask(self, payload: bytes = b"", **fields: Any) -> dict[str, Any]:
        phase = self._participant.phase
        untyped.send(phase, phase.leader, "note", payload, **fields)
        return untyped.take(phase, "verdict").fields

    def _validate(self) -> dict[str, Any]:
        participant = self._participant
        tally, losses, samples = participant.tally.blank(), 0.0, 0
        with self._leaving_no_trace():
            if participant.own_learner:
                participant.own_learner.module.eval()
            for request in participant.order.validation:
                for batch in map(participant.reader.decode, participant.reader.fetch(request)):
                    loss = score(self._task, self._strategy, batch, tally)[0]
                    if loss is not None:
                        losses += loss * len(batch.features)
                        samples += len(batch.features)
        return {"losses": [losses], "samples": [samples], "tally": tally.to_json()}

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """Whether and when a validation happens leaves training as it would have been."""
        participant, context = self._participant, self._task.context
        snapshot = Snapshot(participant.own_learner.module) if participant.own_learner else None
        generators = random_state.capture(context.device, everything=participant.runs_own_code)
        state = {
            name: x.clone() if isinstance(x, torch.Tensor) else copy.copy(x) for name, x in participant.state.items()
        }
        originals = dict(participant.state)
        context.is_training = False
        participant.state.update(state)  # the hooks see copies, so the task's own references stay as they are
        with participant.late_tensors.tentatively() if participant.late_tensors else contextlib.nullcontext():
            yield
        participant.state.clear()
        participant.state.update(originals)
        context.is_training = True
        random_state.restore(*generators)
        if snapshot:
            snapshot.restore()
