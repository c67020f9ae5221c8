"""A worker's place in one phase: all that its strategy, its task and its meetings share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from orchestrator.formats.topology import Worker
from orchestrator.formats.triggers import Controls, Moment
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.training.batch import Batch
from orchestrator.runtime.training.learner import Learner
from orchestrator.runtime.training.ledger import Ledger
from orchestrator.runtime.training.reader import Reader
from orchestrator.runtime.training.tally import Tally
from orchestrator.runtime.training.updater import learning_rate


@dataclass
class Seat:
    phase: Membership
    worker: Worker
    order: dict[str, Any]
    controls: Controls
    reader: Reader
    ledger: Ledger
    tally: Tally
    own_learner: Learner | None  # a task may do without a model
    matrices: dict[str, Tensor]  # as last seen
    state: dict[str, Tensor] = field(default_factory=dict)  # the task's own
    iteration: int = 0  # its own count
    epoch: int | None = None  # those that a task has read to their end, if it reads by epoch
    moment: Moment = field(default_factory=Moment)  # its team's
    consumed: int = 0  # batches, by its whole team
    is_restartable: bool = True  # whether a checkpoint is sure to hold all of the task's state
    meet: Callable[[Moment, bool], None] = lambda moment, is_automatic: None

    @property
    def learner(self) -> Learner:
        if not self.own_learner:
            raise RuntimeFault(f"the model {self.worker.model.name} has no layers. Add some, or override this method.")
        return self.own_learner

    @property
    def members(self) -> list[str]:
        return list(self.order["members"])

    def rate(self) -> float:
        order = self.order
        # In a pool, a member's own count says nothing of how far the phase has come.
        iteration = (
            self.consumed * order["longest"] // max(1, order["planned"]) if order["is_pooled"] else self.iteration
        )
        return learning_rate(self.learner.model.optimizer, iteration, order["longest"], order["epochs"])

    def record(self, batch: Batch, loss: float, raw: Tensor) -> None:
        """Scores are of the last epoch, and with an end trigger any may be that."""
        fields, entries = self.reader.latest.fields, self.ledger.entries
        self.ledger.add_loss(fields["epoch"], loss, len(batch.features), self.iteration + 1)
        if self.controls.end or self.worker.model.detector:
            if fields["epoch"] > entries["scored"]:
                entries["scored"] = fields["epoch"]
                self.tally.restore({})
            self.tally.add_batch(batch, raw, loss)
        elif fields["is_last"]:
            self.tally.add_batch(batch, raw, loss)

    def count_step(self) -> None:
        self.iteration += 1
        self.show_progress()

    def show_progress(self) -> None:
        self.phase.progress.update(taken=dict(self.reader.taken), iteration=self.iteration)

    def epoch_at(self, consumed: int) -> int:
        return int(consumed * self.order["epochs"] // max(1, self.order["planned"]))

    def reach(self, moment: Moment) -> None:
        """For a team whose members all come to the same moments."""
        before, self.moment = self.moment, moment
        if self.controls.needs_check(before, moment):
            self.meet(moment, False)
