"""A member of a group whose rounds each draw their members afresh."""

from orchestrator.runtime.aggregation.member import ServerBackedStrategy
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.worker.reader import RoundReader


class RoundMember(ServerBackedStrategy):
    """When it is drawn, it trains the round's batches from the group's weights, and pushes the difference."""

    def begin(self) -> None:
        participant, learner = self.participant, self.participant.learner
        assert isinstance(participant.reader, RoundReader) and participant.team.rounds
        self._reader, self._plan = participant.reader, participant.team.rounds
        self._reader.end_round = self._end_round
        self._has_trained = participant.counts.iteration > 0
        learner.proximal = self.group.proximal
        super().begin()
        learner.anchor = self.weights.base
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
        elif participant.order.rows and not participant.learner.is_fixed and (changes := self.weights.changes()):
            # The task made them after the last round, and they are no step for a server to follow up.
            self.push_update(Update(changes=changes), participant.order.rows, iterations=0)
        super().finish()

    def skip_through(self, turn: int) -> None:
        """It reads only for the rounds that it is drawn for, so there is nothing to skip."""

    @property
    def workload(self) -> float:
        return self._plan.batches[self.participant.worker.name] / self._plan.turns_in_round

    def _end_round(self) -> None:
        self.check_own_optimizer()
        update = self.weights.trained_update()
        if not self._has_trained:
            self._has_trained = self.participant.counts.iteration > 0 or any(x.any() for x in update.gradients.values())
        self.push_update(update, self.participant.order.rows, iterations=self._plan.turns_in_round)
        self._start_round()

    def _start_round(self) -> None:
        if self._reader.has_more and not self.directive.is_over:
            self._reader.start_round(self.directive.progress.round)
            self.participant.catch_up_with_reader()
            return
        self._reader.stop()
        if self._reader.handed_out and not self._has_trained:
            cause = "the task read the batches of all its rounds, and changed no weight in any"
            raise RuntimeFault(f"{cause}. Train on each batch as it comes: a round ends when its batches are read.")
