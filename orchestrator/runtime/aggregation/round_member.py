"""A member of a group whose rounds each draw their participants afresh."""

from orchestrator.runtime.aggregation.member import ServerBackedStrategy
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.random_state import reseed_quickly
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.worker.participant import Participant
from orchestrator.runtime.worker.reader import RoundReader


class DrawnMember(ServerBackedStrategy):
    """What a round is for a participant, whether the member has one or runs many."""

    def begin(self) -> None:
        participant, learner = self.participant, self.participant.learner
        assert isinstance(participant.reader, RoundReader) and participant.team.rounds
        self._reader, self._plan = participant.reader, participant.team.rounds
        self._has_trained = participant.counts.iteration > 0
        learner.proximal = self.group.proximal
        super().begin()
        learner.anchor = self.weights.base

    def start_training(self, participant: Participant) -> None:
        """It has been drawn, and the model has the group's weights and its own state."""
        reader = participant.reader
        assert isinstance(reader, RoundReader)
        reseed_quickly(f"{participant.seed}/round {reader.rounds_read}", self.device, participant.runs_own_code)
        reader.start_round(self.directive.progress.round)
        participant.catch_up_with_reader()
        if participant.on_round_start:
            participant.on_round_start()

    def update_of(self, participant: Participant) -> Update:
        """It has read the round's batches."""
        self.check_own_optimizer()
        if participant.on_round_end:
            participant.on_round_end()
        update = self.weights.trained_update()
        if participant.personal:
            participant.personal.put_away(participant.number)
        if not self._has_trained:
            self._has_trained = participant.counts.iteration > 0 or any(x.any() for x in update.gradients.values())
        return update

    def last_changes(self) -> Update:
        """What a task has done to the weights after the last round. It is no step for a server to follow up."""
        if self.participant.learner.is_fixed:
            return Update()
        changes = self.weights.changes()
        if changes and self.group.privacy:
            self.weights.revert(self.weights.tensors())
            self.participant.notify("changed weights after the last round. That gets no noise, so it is left out")
            return Update()
        return Update(changes=changes)

    def require_training(self) -> None:
        """Once the rounds are over, if the task has read any batch."""
        if not self._has_trained:
            cause = "the task read the batches of all its rounds, and changed no weight in any"
            raise RuntimeFault(f"{cause}. Train on each batch as it comes: a round ends when its batches are read.")

    def skip_through(self, turn: int) -> None:
        """It reads only for the rounds that it is drawn for, so there is nothing to skip."""

    @property
    def has_rounds_left(self) -> bool:
        return self._reader.has_more and not self.directive.is_over


class RoundMember(DrawnMember):
    """When it is drawn, it trains the round's batches from the group's weights, and pushes the difference."""

    def begin(self) -> None:
        super().begin()
        self._reader.end_round = self._end_round
        self._start_round()

    def step(self, batch: Batch) -> None:
        self.participant.train(batch)

    def advance(self) -> None:
        self.check_own_optimizer()

    def finish(self) -> None:
        self.check_own_optimizer()
        participant = self.participant
        was_in_round = self._reader.read_in_round > 0 and not participant.ending.has_fired
        self._reader.stop()
        if was_in_round:  # The task has returned without asking for another batch.
            self._end_round()
        elif participant.rows_held and (update := self.last_changes()):
            self.push_update(update, participant.rows_held, iterations=0)
        super().finish()

    @property
    def workload(self) -> float:
        return self._plan.batches[self.participant.worker.name] / self._plan.turns_in_round

    def _end_round(self) -> None:
        participant = self.participant
        self.push_update(self.update_of(participant), participant.rows_held, iterations=self._plan.turns_in_round)
        self._start_round()

    def _start_round(self) -> None:
        if self.has_rounds_left:
            self.start_training(self.participant)
            return
        self._reader.stop()
        if self._reader.handed_out:
            self.require_training()
