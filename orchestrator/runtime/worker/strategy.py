"""A member's side of a strategy. As it stands it is a worker that trains alone; every strategy overrides some of it."""

import time
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.reports import Attendees, VoteResult
from orchestrator.runtime.autosave import Autosave
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.generated_module import parts_of
from orchestrator.runtime.learning.initial import new_module
from orchestrator.runtime.learning.learner import Learner, parameter_names
from orchestrator.runtime.learning.modes import batch_norms
from orchestrator.runtime.learning.score_sums import Answers
from orchestrator.runtime.optimizers.parameter_groups import require_patterns_act
from orchestrator.runtime.privacy.module_state import require_only_shared_state
from orchestrator.runtime.transforms.clip import Clip
from orchestrator.runtime.transforms.finite import RequireFinite
from orchestrator.runtime.transforms.update import Transform, Update
from orchestrator.runtime.worker.own_optimizer import OwnOptimizer
from orchestrator.runtime.worker.participant import Participant

NORM_ROWS = 8  # the fewest that a batch norm is given at a time


class Checks(Protocol):
    """The member's side of the main server's trigger checks."""

    def attend(self, is_automatic: bool, attendees: Attendees | None = None) -> None: ...

    def report_weights(self) -> None: ...


class Strategy:
    participant: Participant
    checks: Checks
    held_names: list[str] | None = None  # of the model's tensors, if it holds only some
    has_answers = True  # whether its predictions count
    allows_own_optimizer = True
    finishers: Attendees | None = None  # the members that finished with it, if some may be away

    def __init__(self) -> None:
        self.clocks: dict[str, int] = {}
        self.device = "cpu"
        self.own_optimizer: OwnOptimizer | None = None

    def processor(self, offered: str) -> str:
        self.device = offered
        return offered

    def new_learner(
        self, make: Callable[[], torch.nn.Module], model: Model, data: Data, fit: Fit, seed: str
    ) -> Learner:
        module = new_module(make, model, seed, fit)
        require_patterns_act(model.optimizer, parameter_names(module))
        return Learner(module, model, data, fit, self.device)

    def preprocess(self, hook: Callable[[Batch], object], batch: Batch) -> Batch:
        shaped = hook(batch)
        if not isinstance(shaped, tuple) or len(shaped) != 2 or len(shaped[0]) != len(shaped[1]) or not len(shaped[0]):
            raise RuntimeFault("the task's preprocess must return features and labels, with a row in both at least.")
        return Batch(*map(torch.as_tensor, shaped))

    def rows_at_once(self, batch: Batch) -> int:
        return len(batch.features)

    def begin(self) -> None:
        participant, learner = self.participant, self.participant.own_learner
        tensors = [*participant.matrices.values(), *(learner.parameters().values() if learner else ())]
        group = participant.worker.group
        self.transforms: list[Transform] = []
        # A robust aggregate leaves such an update out, so that one faulty participant does not end the run.
        if not (group and group.aggregate and not group.aggregate.is_own):
            self.transforms.append(RequireFinite(participant.log.divergence))
        if group and group.privacy:
            require_only_shared_state(participant.learner)
            self.transforms.append(Clip(group.privacy.clip))
        self.autosave = Autosave(sum(each.nbytes for each in tensors), time.monotonic())
        if learner and not participant.is_restartable:
            self.own_optimizer = OwnOptimizer(participant, self.allows_own_optimizer)

    def step(self, batch: Batch) -> None:
        self.participant.train(batch)
        self._reach_alone(self.progress_by_rows())

    def advance(self) -> None:
        """The task has ended an iteration of its own."""
        self.check_own_optimizer()
        self._reach_alone(self.own_progress())

    def finish(self) -> None:
        """Returns once the whole team has finished."""
        self.check_own_optimizer()

    def keys_that_count_iterations(self) -> list[str]:
        """The group's keys that could not act on a task that ends no iteration."""
        return []

    def check_own_optimizer(self) -> None:
        if self.own_optimizer:
            self.own_optimizer.check()

    def transformed(self, update: Update) -> Update:
        """As it may leave the member."""
        for transform in self.transforms:
            update = transform(update)
        return update

    def cut_batches(self) -> None:
        """For strategies whose every step is on rows of all members."""
        if learner := self.participant.own_learner:
            self.participant.reader.least_part = NORM_ROWS if batch_norms(learner.module) else 1

    def share_of_step(self) -> float | None:
        """The part of a full step that the latest rows are worth, if steps differ in whose rows they have.

        A mean over such a step's rows would make each count for more, the fewer there are.
        """
        team, reader = self.participant.team, self.participant.reader
        if not team.is_paced or self.participant.learner.model.loss.sums_over_rows:
            return None
        if reader.least_part is None:
            return reader.latest_rows / team.fullest_batch
        if reader.least_part > 1 and not team.is_even:
            return reader.latest_rows / team.rows_per_turn
        return None

    def progress_by_rows(self) -> Progress:
        participant, team = self.participant, self.participant.team
        epoch = participant.reader.position.turn * team.epochs // max(1, team.turns)
        return Progress(int(participant.counts.turn), epoch)

    def own_progress(self) -> Progress:
        counts = self.participant.counts
        if counts.epoch is None or self.participant.reader.is_inside_pass:
            return self.progress_by_rows()
        return Progress(int(counts.turn), counts.epoch)

    def reach(self, progress: Progress, autosaves: bool) -> None:
        """For a team whose members all see the same progress, and so come to each check by themselves."""
        counts = self.participant.counts
        before, counts.progress = counts.progress, progress
        if autosaves or self.participant.controls.needs_check(before, progress):
            started = time.monotonic()
            self.checks.attend(is_automatic=autosaves)
            if autosaves:
                self.autosave.note_saved(started, time.monotonic())

    def _reach_alone(self, progress: Progress) -> None:
        before = self.participant.counts.progress
        if progress.epoch < before.epoch:  # Or a trigger could fire twice for one epoch.
            progress = progress._replace(epoch=before.epoch)
        self.reach(progress, self.autosave.is_due(before, progress, time.monotonic()))

    def predict(self, batch: Batch) -> Tensor:
        return self.answer(self.participant.learner.objective.raw(batch))

    def answer(self, raw: Tensor) -> Tensor:
        learner = self.participant.learner
        parts = parts_of(learner.module)
        outputs: Tensor = parts.head(raw)
        return parts.classify(outputs) if learner.objective.has_classes else outputs

    def evaluate(self, batch: Batch) -> tuple[float, Tensor] | None:
        return self.participant.learner.evaluate(batch)

    def note_answers(self, source: str, batch: range, rows: Tensor | None, places: Tensor, answers: Answers) -> None:
        """In prediction. `rows` are those of the batch that the answers are for, if they are known."""

    def finish_prediction(self) -> VoteResult | None:
        """Returns the outcome of the group's vote, if this member has counted one."""
        return None

    def barrier(self) -> None:
        pass

    def create(self, name: str, initial: Tensor) -> None:
        shape = self.participant.matrices.setdefault(name, initial).shape
        if shape != initial.shape:
            raise RuntimeFault(f"the matrix {name} is {list(shape)} from earlier, not {list(initial.shape)}.")

    def pull(self, name: str) -> Tensor:
        return self.participant.matrices[name]

    def latest(self, name: str) -> Tensor:
        """The value to save."""
        return self.participant.matrices[name]

    def push(self, name: str, change: Tensor) -> None:
        self.participant.matrices[name] += change
        self.clocks[name] = self.clocks.get(name, 0) + 1
