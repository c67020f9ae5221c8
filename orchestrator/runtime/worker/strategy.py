"""A worker on its own. Every other strategy changes some of this."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.domain.triggers import Progress
from orchestrator.runtime.autosave import Autosave
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.initial import new_module
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.learning.modes import batch_norms
from orchestrator.runtime.learning.shared_weights import PACKED, Update
from orchestrator.runtime.worker.own_optimizer import OwnOptimizer
from orchestrator.runtime.worker.participant import Participant

NORM_ROWS = 8


class Strategy:
    participant: Participant
    held_names: list[str] | None = None  # of the model's tensors, if it holds only some
    scores = True  # whether its answers count
    allows_own_optimizer = True

    def __init__(self) -> None:
        self.clocks: dict[str, int] = {}
        self.device = "cpu"
        self.own_optimizer: OwnOptimizer | None = None

    def processor(self, offered: str) -> str:
        self.device = offered
        return offered

    def new_learner(
        self, make: Callable[[], torch.nn.Module], model: Model, data: Data, fit: dict[str, Any], seed: str
    ) -> Learner:
        return Learner(new_module(make, model, seed, fit), model, data, fit, self.device)

    def preprocess(self, shape: Callable[[Batch], Any], batch: Batch) -> Batch:
        shaped = shape(batch)
        if not isinstance(shaped, tuple) or len(shaped) != 2 or len(shaped[0]) != len(shaped[1]) or not len(shaped[0]):
            raise RuntimeFault("the task's preprocess must return features and labels, with a row in both at least.")
        return Batch(*map(torch.as_tensor, shaped))

    def rows_at_once(self, batch: Batch) -> int:
        return len(batch.features)

    def begin(self) -> None:
        participant, learner = self.participant, self.participant.own_learner
        tensors = [*participant.matrices.values(), *(learner.parameters().values() if learner else ())]
        self.autosave = Autosave(sum(each.nbytes for each in tensors), time.monotonic())
        if learner and not participant.is_restartable:
            self.own_optimizer = OwnOptimizer(participant, self.allows_own_optimizer)

    def step(self, batch: Batch) -> None:
        participant = self.participant
        participant.record(batch, *participant.learner.train(batch, participant.own_rate()))
        participant.count_step()
        self._reach_alone(self.moment_by_rows())

    def advance(self) -> None:
        self.check_own_optimizer()
        self._reach_alone(self.own_moment())

    def finish(self) -> None:
        """Returns once the whole team has finished."""
        self.check_own_optimizer()

    def check_own_optimizer(self) -> None:
        if self.own_optimizer:
            self.own_optimizer.check()

    def require_finite(self, update: Update) -> None:
        """Each member checks what it sends, so that the error names it and nothing of it reaches the others."""
        if name := update.first_not_finite():
            which = "" if name == PACKED else f" to {name}"
            raise self.participant.ledger.divergence(f"its update{which} is not finite, so it was not applied")

    def cut_batches(self) -> None:
        """For strategies whose every step is on rows of all members. A batch norm needs a few rows at a time."""
        if learner := self.participant.own_learner:
            self.participant.reader.least_part = NORM_ROWS if batch_norms(learner.module) else 1

    def share_of_step(self) -> float | None:
        """The part of a full step that the latest rows are worth, if steps differ in whose rows they have.

        A mean over such a step's rows would make each count for more, the fewer there are.
        """
        participant, team = self.participant, self.participant.order.team
        if not team.is_paced or participant.learner.model.loss.type == "sse":  # which sums over its rows
            return None
        if participant.reader.least_part is None:
            return participant.reader.latest_rows / team.fullest_batch
        if participant.reader.least_part > 1 and not team.is_even:
            return participant.reader.latest_rows / team.rows_per_turn
        return None

    def moment_by_rows(self) -> Progress:
        participant, team = self.participant, self.participant.order.team
        return Progress(
            int(participant.counts.turn), participant.reader.position.turn * team.epochs // max(1, team.turns)
        )

    def own_moment(self) -> Progress:
        counts = self.participant.counts
        if counts.epoch is None or self.participant.reader.is_inside_pass:
            return self.moment_by_rows()
        return Progress(int(counts.turn), counts.epoch)

    def reach(self, moment: Progress, autosaves: bool) -> None:
        """For a team whose members all come to the same moments."""
        participant = self.participant
        before, participant.counts.moment = participant.counts.moment, moment
        if autosaves or participant.controls.needs_check(before, moment):
            started = time.monotonic()
            participant.meet(moment, autosaves)
            if autosaves:
                self.autosave.note_saved(started, time.monotonic())

    def _reach_alone(self, moment: Progress) -> None:
        before = self.participant.counts.moment
        moment = moment._replace(epoch=max(moment.epoch, before.epoch))  # or a trigger could fire twice for one epoch
        self.reach(moment, self.autosave.is_due(before, moment, time.monotonic()))

    def predict(self, batch: Batch) -> Tensor:
        return self.answer(self.participant.learner.objective.raw(batch))

    def answer(self, raw: Tensor) -> Tensor:
        learner = self.participant.learner
        outputs = learner.module.head(raw)
        return learner.module.classify(outputs) if learner.objective.has_classes else outputs

    def evaluate(self, batch: Batch) -> tuple[float, Tensor] | None:
        return self.participant.learner.evaluate(batch)

    def barrier(self) -> None:
        pass

    def create(self, name: str, initial: Tensor) -> None:
        if (shape := self.participant.matrices.setdefault(name, initial).shape) != initial.shape:
            raise RuntimeFault(f"the matrix {name} is {list(shape)} from earlier, not {list(initial.shape)}.")

    def pull(self, name: str) -> Tensor:
        return self.participant.matrices[name]

    def latest(self, name: str) -> Tensor:
        """The value to save."""
        return self.participant.matrices[name]

    def push(self, name: str, change: Tensor) -> None:
        self.participant.matrices[name] += change
        self.clocks[name] = self.clocks.get(name, 0) + 1

    def save_servers(self, is_automatic: bool) -> None:
        pass
