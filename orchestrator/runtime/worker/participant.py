"""A worker's place in one phase: all that its strategy, its task and its meetings share."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from orchestrator.domain.topology import Worker
from orchestrator.domain.triggers import Controls, Progress
from orchestrator.protocol.orders import MemberOrder
from orchestrator.protocol.saved_state import Counts
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.late_tensors import LateTensors
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.learning.score_sums import ScoreSums
from orchestrator.runtime.optimizers.updater import learning_rate
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.ending import Ending
from orchestrator.runtime.worker.reader import Reader
from orchestrator.runtime.worker.training_log import TrainingLog


@dataclass
class Participant:
    phase: Membership
    worker: Worker
    order: MemberOrder
    reader: Reader
    ending: Ending
    ledger: TrainingLog
    tally: ScoreSums
    own_learner: Learner | None  # a task may do without a model
    late_tensors: LateTensors | None
    matrices: dict[str, Tensor]  # as last seen
    counts: Counts
    state: dict[str, Tensor] = field(default_factory=dict)  # the task's own
    pushes: int = 0  # to matrices, since the start or a resume
    is_restartable: bool = True  # whether a checkpoint is sure to hold all of the task's state
    meet: Callable[[Progress, bool], None] = lambda moment, is_automatic: None
    report_weights: Callable[[], None] = lambda: None

    def __post_init__(self) -> None:
        self._read_until = self.reader.handed_out, self.reader.position.turn  # at the end of the latest iteration

    @property
    def learner(self) -> Learner:
        if not self.own_learner:
            raise RuntimeFault(f"the model {self.worker.model.name} has no layers. Add some, or override this method.")
        return self.own_learner

    @property
    def members(self) -> tuple[str, ...]:
        return self.order.team.members

    @property
    def controls(self) -> Controls:
        return self.order.team.phase.controls

    @property
    def runs_own_code(self) -> bool:
        return bool(self.worker.model.task or self.worker.model.foreign)

    def rate(self, steps_done: int) -> float:
        team = self.order.team
        if team.is_pooled:  # a member's own count then says nothing of how far the phase has come
            steps_done = self.counts.consumed * team.turns // max(1, team.planned)
        return learning_rate(self.learner.model.optimizer, steps_done, team.turns, team.epochs)

    def own_rate(self) -> float:
        """For a member whose steps are not in lockstep with its group's."""
        return self.rate(math.floor(self.counts.turn + self._turns_of_iteration()) - 1 - self.counts.extra_iterations)

    def record(self, batch: Batch, loss: float, raw: Tensor) -> None:
        """The scores are those of the last epoch. With an end trigger, any epoch may turn out to be the last."""
        fields, entries = self.reader.latest.fields, self.ledger.entries
        self.ledger.add_loss(fields["epoch"], loss, len(batch.features), self.counts.iteration + 1)
        if self.controls.end or self.worker.model.detector:
            if fields["epoch"] > entries["scored"]:
                entries["scored"] = fields["epoch"]
                self.tally.restore({})
            self.tally.add_batch(batch, raw, loss)
        elif fields["is_last"]:
            self.tally.add_batch(batch, raw, loss)

    def count_step(self) -> None:
        self.counts.turn += self._turns_of_iteration()
        self.counts.is_stepwise = self.reader.is_inside_pass
        self.reader.note_update()
        self._read_until = self.reader.handed_out, self.reader.position.turn
        self.counts.iteration += 1
        self.show_progress()

    def count_iteration(self) -> None:
        """One that is not a step of the model's. In a task that takes steps too, it must not hasten the schedule."""
        if self.counts.has_stepped:
            self.counts.extra_iterations += 1
            self.counts.turn += 1
            self.counts.iteration += 1
        else:
            self.count_step()

    def skip_through(self, turn: int) -> None:
        """A straggler leaves out the batches of the rounds that it missed, or it would end the training alone."""
        before = self.reader.position.turn
        self.reader.skip_through(turn)
        self.counts.turn += self.reader.position.turn - before
        self._read_until = self.reader.handed_out, self.reader.position.turn

    def show_progress(self) -> None:
        self.phase.status.untyped.update(done=self.reader.processed(), iteration=self.counts.iteration)

    def _turns_of_iteration(self) -> float:
        """An iteration between two batches lasts as many turns as a batch does. One after a whole pass lasts one."""
        batches = self.reader.handed_out - self._read_until[0]
        if not batches or not self.reader.is_inside_pass:
            return 1
        return (self.reader.position.turn - self._read_until[1]) / batches
