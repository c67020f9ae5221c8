"""A worker's side of a meeting, where the main server looks at the triggers and has it validate, save or stop."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch

from orchestrator.formats.triggers import Moment
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.task import Task
from orchestrator.runtime.training import chance
from orchestrator.runtime.training.member_checkpoint import MemberCheckpoint
from orchestrator.runtime.training.scoring import score
from orchestrator.runtime.training.seat import Seat
from orchestrator.runtime.training.snapshot import Snapshot


class Meetings:
    def __init__(self, seat: Seat, strategy: Alone, task: Task, checkpoint: MemberCheckpoint) -> None:
        self._seat, self._strategy, self._task, self._checkpoint = seat, strategy, task, checkpoint

    def attend(self, moment: Moment, is_automatic: bool, is_final: bool = False, is_edited: bool = False) -> None:
        """Does what the main server says, until it says that the meeting is over."""
        seat, entries = self._seat, self._seat.ledger.entries
        totals = [sum(entries["losses"]), sum(entries["samples"])]
        verdict = self._ask(
            moment=moment,
            totals=totals,
            is_automatic=is_automatic,
            is_final=is_final,
            is_edited=is_edited,
            is_restartable=seat.is_restartable,
        )
        while True:
            if verdict["is_best"] and seat.order.holds_weights:
                self._checkpoint.keep_as_best()
            if verdict["do"] == "validate":
                verdict = self._ask(**self._validate())
            elif verdict["do"] in ("save", "autosave"):
                self._strategy.save_servers(is_automatic=verdict["do"] == "autosave")
                content, notes = self._checkpoint.save(is_automatic=verdict["do"] == "autosave")
                numbers, seat.reader.numbers = seat.reader.numbers, {}
                verdict = self._ask(content, state=notes, numbers=numbers)
            elif verdict["do"] == "save_weights":
                verdict = self._ask(self._checkpoint.save_weights())
            else:
                break
        self._checkpoint.ends_with_best = verdict["keeps_best"]
        if verdict["do"] == "end" and not seat.ending.has_fired:
            seat.ending.has_fired = True
            if not seat.is_restartable:
                self._checkpoint.keep_as_ended()

    def report_weights(self) -> None:
        """Without a meeting, so that a failed run still leaves them."""
        phase = self._seat.phase
        phase.send(phase.leader, "note", self._checkpoint.save_weights(), weights_at=self._seat.counts.moment)

    def _ask(self, payload: bytes = b"", **fields: Any) -> dict[str, Any]:
        phase = self._seat.phase
        phase.send(phase.leader, "note", payload, **fields)
        return phase.take("verdict").fields

    def _validate(self) -> dict[str, Any]:
        seat = self._seat
        tally, losses, samples = seat.tally.blank(), 0.0, 0
        with self._leaving_no_trace():
            if seat.own_learner:
                seat.own_learner.module.eval()
            for request in seat.order.validation:
                for batch in map(seat.reader.decode, seat.reader.fetch(request)):
                    loss = score(self._task, self._strategy, batch, tally)[0]
                    if loss is not None:
                        losses += loss * len(batch.features)
                        samples += len(batch.features)
        return {"losses": [losses], "samples": [samples], "tally": tally.to_json()}

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        """Whether and when a validation happens leaves training as it would have been."""
        seat, context = self._seat, self._task.context
        snapshot = Snapshot(seat.own_learner.module) if seat.own_learner else None
        generators = chance.capture(context.device, everything=seat.runs_own_code)
        state = {name: x.clone() if isinstance(x, torch.Tensor) else copy.copy(x) for name, x in seat.state.items()}
        originals = dict(seat.state)
        context.is_training = False
        seat.state.update(state)  # the hooks see copies, so the task's own references stay as they are
        with seat.late_tensors.tentatively() if seat.late_tensors else contextlib.nullcontext():
            yield
        seat.state.clear()
        seat.state.update(originals)
        context.is_training = True
        chance.restore(*generators)
        if snapshot:
            snapshot.restore()
