"""Members train alone for a round, and the server averages their weights by the rows that each holds."""

from orchestrator.runtime.aggregation.member import ServerBackedStrategy
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.shared_weights import Update


class FederatedAveraging(ServerBackedStrategy):
    """A round is `every` turns, so members with fewer rows train fewer batches in it, and all end together."""

    takes_own_steps = True

    def begin(self) -> None:
        participant = self.participant
        self._has_trained = False  # since its last push
        self._rows_pushed = 0
        if participant.own_learner:
            participant.own_learner.proximal = self.group.proximal
        super().begin()
        self._pushed_turn = max(self._turn, participant.counts.rounds * self._every)
        if participant.own_learner:
            participant.own_learner.anchor = self.weights.base

    def step(self, batch: Batch) -> None:
        participant = self.participant
        participant.record(batch, *participant.learner.train(batch, participant.own_rate()))
        participant.count_step()
        self._has_trained = True
        self._end_rounds(self._turn)

    def advance(self) -> None:
        """A task may train the model in a way of its own, and each of its iterations then counts as a step."""
        counts = self.participant.counts
        if not self.participant.own_learner:
            super().advance()
        elif not counts.has_stepped:
            self.check_own_optimizer()
            if counts.iteration == 1:
                counts.is_by_epoch = counts.epoch is not None and not counts.is_stepwise
            self._has_trained = True
            self._end_rounds(self._turn)

    def await_turn(self, turn: int) -> None:
        if self.participant.own_learner:
            self._end_rounds(self._turn + turn - 1 - self.participant.reader.position.turn)
        else:
            super().await_turn(turn)

    def finish(self) -> None:
        self.check_own_optimizer()
        if self.participant.own_learner and self.participant.reader.batches_taken:
            changes = {} if self._has_trained or self.participant.learner.is_fixed else self.weights.changes()
            if self._has_trained or (changes and self.unpushed_batches):
                self._has_trained = True
                self._push(self._turn)
            elif changes:  # the task made them after the last round, and they are no step for a server to follow up
                self.push_update(Update(changes=changes), self.participant.order.rows, iterations=0)
        super().finish()

    @property
    def _turn(self) -> int:
        return int(self.participant.counts.turn) - self.participant.counts.extra_iterations

    @property
    def _every(self) -> int:
        """The default is meant for batches. Ten epochs alone would leave little to average."""
        return 1 if self.group.has_default_every and self.participant.counts.is_by_epoch else self.group.every

    def _end_rounds(self, turn: int) -> None:
        """Take part in each round that ends by this turn."""
        counts, every = self.participant.counts, self._every
        while (counts.rounds + 1) * every <= turn and not self.participant.ending.has_fired:
            self._push((counts.rounds + 1) * every)

    def _push(self, turn: int) -> None:
        participant, counts = self.participant, self.participant.counts
        counts.rounds += 1
        update, weight = Update(), 0
        if self._has_trained:
            # A member with less than a batch for each round speaks for the rounds that it had none in, too.
            update, weight = (
                self.weights.trained_update(),
                participant.order.rows * (counts.rounds - counts.last_update),
            )
            if participant.order.team.is_pooled:
                weight = participant.reader.rows_read - self._rows_pushed
            counts.last_update = counts.rounds
        iterations = max(turn - self._pushed_turn, self.unpushed_batches)
        self._has_trained, self._pushed_turn, self._rows_pushed = False, turn, participant.reader.rows_read
        before = self._turn
        self.push_update(update, max(weight, bool(update)), iterations)
        if self._turn > before:  # it was late, and has left out the batches of the rounds that it missed
            counts.rounds = counts.last_update = max(counts.rounds, self._turn // self._every)
            self._pushed_turn = self._turn
