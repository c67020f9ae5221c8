"""A worker's side of a meeting, where the main server looks at the triggers and has it validate, save or stop."""

from typing import Any

import torch
from torch import Tensor

from orchestrator.formats.tensors import prefixed, under
from orchestrator.formats.triggers import Moment
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.task import Task
from orchestrator.runtime.training import chance
from orchestrator.runtime.training.scoring import score
from orchestrator.runtime.training.seat import Seat
from orchestrator.runtime.training.stored import MATRICES, to_file


class Stop(BaseException):
    """The end trigger has fired. It is no Exception, so that a task's own handlers let it pass."""


class Meetings:
    def __init__(self, seat: Seat, strategy: Alone, task: Task) -> None:
        self._seat, self._strategy, self._task = seat, strategy, task

    def attend(self, moment: Moment, is_automatic: bool, is_final: bool = False) -> None:
        seat, entries = self._seat, self._seat.ledger.entries
        totals = [sum(entries["losses"]), sum(entries["samples"])]
        verdict = self._ask(moment=moment, totals=totals, is_automatic=is_automatic, is_final=is_final)
        if verdict["validate"]:
            verdict = self._ask(**self._validate())
        if verdict["save"]:
            self._strategy.save_servers()
            tensors = self._own_state() | (prefixed("weights/", self.weights()) if seat.order["holds"] else {})
            generators, others = chance.capture(self._task.context.device, everything=bool(seat.worker.model.task))
            self._ask(to_file(tensors | prefixed("random/", generators)), random=others, **self._own_notes())
        if verdict["end"]:
            raise Stop

    def weights(self) -> dict[str, Tensor]:
        learner, matrices = self._seat.own_learner, list(self._seat.matrices)
        if learner and not learner.weights.isfinite().all():
            raise self._seat.ledger.divergence("its weights are no longer finite")
        own = dict(learner.module.state_dict()) if learner else {}
        return own | {MATRICES + name: self._strategy.latest(name) for name in matrices}

    def restore(self, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
        seat, learner = self._seat, self._seat.own_learner
        seat.iteration, seat.epoch, seat.consumed = notes["iteration"], notes["epoch"], notes["consumed"]
        seat.moment = Moment(*notes["moment"])
        seat.state.update(under("task/", tensors))
        seat.tally.restore(notes["tally"])
        self._strategy.clocks.update(notes["clocks"])
        chance.restore(under("random/", tensors), notes["random"])
        if learner:
            learner.updater.restore(under("optimizer/", tensors))
            learner.module.load_state_dict(under("buffers/", tensors), strict=False)

    def _ask(self, payload: bytes = b"", **fields: Any) -> dict[str, Any]:
        phase = self._seat.phase
        phase.send(phase.leader, "note", payload, **fields)
        return phase.take("verdict").fields

    def _validate(self) -> dict[str, Any]:
        """Whether and when this happens leaves training as it would have been."""
        seat, context, held = self._seat, self._task.context, self._seat.order["held"]
        modules = [seat.own_learner.module] if seat.own_learner else []
        kept = [(buffer, buffer.clone()) for module in modules for buffer in module.buffers()]
        tally, losses, samples = seat.tally.blank(), 0.0, 0
        modes = {part: part.training for module in modules for part in module.modules()}
        context.is_training = False
        for module in modules:
            module.eval()
        generators = chance.capture(context.device, everything=bool(seat.worker.model.task))
        for batch in (each for source, *indexes in held for each in seat.reader.held_out(source, range(*indexes))):
            if (loss := score(self._task, self._strategy, batch, tally)[0]) is not None:
                losses, samples = losses + loss * len(batch.features), samples + len(batch.features)
        chance.restore(*generators)
        context.is_training = True
        for part, mode in modes.items():
            part.training = mode
        for buffer, value in kept:
            buffer.copy_(value)
        return {"losses": [losses], "samples": [samples], "tally": tally.to_json()}

    def _own_state(self) -> dict[str, Tensor]:
        seat, learner = self._seat, self._seat.own_learner
        tensors = prefixed("task/", {name: torch.as_tensor(value) for name, value in seat.state.items()})
        if learner:
            tensors |= prefixed("optimizer/", learner.updater.state())
            tensors |= prefixed("buffers/", dict(learner.module.named_buffers()))
        return tensors

    def _own_notes(self) -> dict[str, Any]:
        seat = self._seat
        numbers, seat.reader.numbers = seat.reader.numbers, {}
        return {
            **{key: getattr(seat, key) for key in ("iteration", "epoch", "consumed", "moment")},
            "position": seat.reader.taken,
            "numbers": numbers,
            "ledger": seat.ledger.entries,
            "tally": seat.tally.to_json(),
            "clocks": self._strategy.clocks,
        }
