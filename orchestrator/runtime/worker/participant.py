"""One member's data in one phase: its rows, its model and how far it has come."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from torch import Tensor

from orchestrator.domain.schedule import participant_seed
from orchestrator.domain.topology import Worker
from orchestrator.domain.triggers import Controls
from orchestrator.protocol.orders import MemberOrder, TeamOrder
from orchestrator.protocol.reports import Notice, Report
from orchestrator.protocol.saved_state import Counts
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.late_tensors import LateTensors
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.learning.personal import PersonalTensors
from orchestrator.runtime.learning.score_sums import ScoreSums
from orchestrator.runtime.optimizers.updater import learning_rate
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.ending import Ending
from orchestrator.runtime.worker.reader import Reader
from orchestrator.runtime.worker.training_log import TrainingLog


@dataclass
class Participant:
    conversation: Membership
    worker: Worker  # with its model as the phase has adapted it
    order: MemberOrder
    reader: Reader
    ending: Ending
    log: TrainingLog
    score_sums: ScoreSums
    own_learner: Learner | None  # A task may do without a model.
    late_tensors: LateTensors | None
    counts: Counts
    is_restartable: bool  # whether a checkpoint is sure to hold all of the task's state
    matrices: dict[str, Tensor] = field(default_factory=dict)  # as last seen
    state: dict[str, Tensor] = field(default_factory=dict)  # the task's own
    received: dict[str, Tensor] = field(default_factory=dict)  # from the user's aggregate
    extras: dict[str, Tensor] = field(default_factory=dict)  # for that aggregate, with the next update
    residuals: dict[str, Tensor] = field(default_factory=dict)  # what compression has left out of its updates
    pushes: int = 0  # to matrices, since the start or a resume
    guest: int | None = None  # its number, if it is one of the many that the member runs
    notices: set[str] = field(default_factory=set)  # that the member has given
    on_round_start: Callable[[], None] | None = None  # the task's
    on_round_end: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        group = self.worker.group
        may_miss_last_epoch = bool(group and group.traits.needs_rounds)  # The last round can end on older updates.
        self._scores_every_epoch = bool(self.controls.end or self.worker.model.detector or may_miss_last_epoch)
        self._note_reading()

    @property
    def learner(self) -> Learner:
        if not self.own_learner:
            raise RuntimeFault(f"the model {self.worker.model.name} has no layers. Add some, or override this method.")
        return self.own_learner

    @property
    def personal(self) -> PersonalTensors | None:
        return self.late_tensors.personal if self.late_tensors else None

    @property
    def team(self) -> TeamOrder:
        return self.order.team

    @property
    def number(self) -> int:
        return self.team.members.index(self.worker.name) if self.guest is None else self.guest

    @property
    def rows_held(self) -> int:
        population = self.team.population
        return population.shares[self.guest] if population and self.guest is not None else self.order.rows

    @property
    def seed(self) -> str:
        """That its generators start from."""
        team = self.team
        if team.rounds:
            return participant_seed(team.seed, team.phase.name, self.number)
        return f"{team.seed}/{team.phase.name}/{self.worker.name}"

    @property
    def controls(self) -> Controls:
        return self.team.phase.controls

    @property
    def runs_own_code(self) -> bool:
        return bool(self.worker.model.task or self.worker.model.foreign or self.worker.model.loss.is_own)

    def report(self, report: Report, payload: bytes = b"") -> None:
        self.conversation.send(self.conversation.leader, report, payload)

    def notify(self, text: str) -> None:
        if text not in self.notices:
            self.notices.add(text)
            self.report(Notice(text))

    def take_extras(self) -> dict[str, Tensor]:
        extras, self.extras = self.extras, {}
        return extras

    def rate(self, steps_done: int) -> float:
        team = self.team
        if team.is_pooled:  # A member's own count then says nothing of how far the phase has come.
            steps_done = self.counts.consumed * team.turns // max(1, team.planned)
        return learning_rate(self.learner.model.optimizer, steps_done, team.turns, team.epochs)

    def own_rate(self) -> float:
        """For a member whose steps are not in lockstep with its group's."""
        return self.rate(self.turn_in_hand - 1 - self.counts.extra_iterations)

    @property
    def turn_in_hand(self) -> int:
        """The team's iteration at which the member's next one ends."""
        return math.floor(self.counts.turn + self._turns_of_iteration())

    def train(self, batch: Batch) -> None:
        """Take a step with the member's own optimizer."""
        self.record(batch, *self.learner.train(batch, self.own_rate()))
        self.count_step()

    def record(self, batch: Batch, loss: float, raw: Tensor) -> None:
        """The scores are those of the last epoch. With an end trigger, any epoch may turn out to be the last."""
        epoch, log = self.reader.epoch, self.log
        log.add_loss(epoch, loss, len(batch.features), self.turn_in_hand)
        if self.is_scored(epoch, self.reader.is_in_last_epoch):
            self.score(epoch, batch, loss, raw)

    def is_scored(self, epoch: int, is_last: bool) -> bool:
        if self.team.population and epoch < self.log.state.scored_epoch:
            return False  # Another participant of this worker has been through the round's later epochs already.
        return self._scores_every_epoch or is_last

    def score(self, epoch: int, batch: Batch, loss: float, raw: Tensor) -> None:
        state = self.log.state
        if epoch > state.scored_epoch and self._scores_every_epoch:
            self.score_sums.restore({})
        state.scored_epoch = max(epoch, state.scored_epoch)
        self.score_sums.add_batch(batch, raw, loss)

    def count_step(self) -> None:
        self.counts.turn += self._turns_of_iteration()
        self.counts.is_stepwise = self.reader.is_inside_pass
        self.reader.note_update()
        self._note_reading()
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
        """Leave out the batches of the rounds that it missed, or it would end the training alone."""
        before = self.reader.position.turn
        self.reader.skip_through(turn)
        self.counts.turn += self.reader.position.turn - before
        self._note_reading()
        self.conversation.status.skipped = dict(self.reader.position.skipped)

    def catch_up_with_reader(self) -> None:
        """At the start of a round, the schedule stands where the group does, whichever rounds it was drawn for."""
        self.counts.turn = self.reader.position.turn + self.counts.extra_iterations
        self._note_reading()

    def show_progress(self) -> None:
        status = self.conversation.status
        if self.guest is not None:  # Its member counts its batches later. This shows that nothing has stalled.
            status.iteration += 1
            return
        status.done = self.reader.position.done
        status.iteration = self.counts.iteration

    def _note_reading(self) -> None:
        """Where the reader stands at the end of an iteration."""
        self._handed_out, self._read_turn = self.reader.handed_out, self.reader.position.turn

    def _turns_of_iteration(self) -> float:
        """An iteration between two batches lasts as many turns as a batch does. One after a whole pass lasts one."""
        batches = self.reader.handed_out - self._handed_out
        if not batches or not self.reader.is_inside_pass:
            return 1
        return (self.reader.position.turn - self._read_turn) / batches
