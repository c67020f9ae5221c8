"""Members train alone for a round, and send the difference that this has made."""

import contextlib

from orchestrator.protocol.orders import MemberOrder
from orchestrator.runtime.aggregation.member import ServerBackedStrategy
from orchestrator.runtime.aggregation.population_member import PopulationMember
from orchestrator.runtime.aggregation.round_member import RoundMember
from orchestrator.runtime.host import Host
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy


def member(host: Host, conversation: Membership, order: MemberOrder) -> contextlib.nullcontext[Strategy]:
    assert order.worker.group
    if order.team.population:
        return contextlib.nullcontext(PopulationMember(order.worker.group))
    kind = RoundMember if order.team.rounds else PacedMember
    return contextlib.nullcontext(kind(order.worker.group))


class PacedMember(ServerBackedStrategy):
    """For a phase that counts epochs.

    A round is `every` turns, so members with fewer rows train fewer batches in it, and all end together.
    """

    def begin(self) -> None:
        participant, learner = self.participant, self.participant.own_learner
        self._has_trained = False  # since its last push
        self._rows_pushed = 0
        self._pushed_turn = max(self._turn, participant.counts.rounds * self._every)
        if learner:
            learner.proximal = self.group.proximal
        super().begin()
        if learner:
            learner.anchor = self.weights.base

    def step(self, batch: Batch) -> None:
        self.participant.train(batch)
        self._has_trained = True
        self._end_rounds(self._turn)

    def advance(self) -> None:
        """A task may train the model in a way of its own, and each of its iterations then counts as a step."""
        counts = self.participant.counts
        if not self.participant.own_learner:
            super().advance()
        elif not counts.has_stepped:
            self.check_own_optimizer()
            if counts.iteration == 1 and counts.epoch is not None and not counts.is_stepwise:
                counts.is_by_epoch = True
                self._pass_over_rounds(self._turn - 1)  # A member that came late has counted them in batches.
            self._has_trained = True
            self._end_rounds(self._turn)

    def await_turn(self, turn: int) -> None:
        if self.participant.own_learner:
            self._end_rounds(self._turn + turn - 1 - self.participant.reader.position.turn)
        else:
            super().await_turn(turn)

    def skip_through(self, turn: int) -> None:
        super().skip_through(turn)
        self._pass_over_rounds(self._turn if self.participant.counts.is_by_epoch else turn)

    def finish(self) -> None:
        self.check_own_optimizer()
        participant = self.participant
        if participant.own_learner and participant.reader.batches_taken:
            changes = {} if self._has_trained or participant.learner.is_fixed else self.weights.changes()
            if self._has_trained or (changes and self.unpushed_batches):
                self._has_trained = True
                self._push(self._turn)
            elif changes:  # The task made them after the last round, and they are no step for a server to follow up.
                self.push_update(Update(changes=changes), participant.order.rows, iterations=0)
        super().finish()

    def keys_that_count_iterations(self) -> list[str]:
        has_rounds = self.participant.own_learner and self.participant.team.turns > self.group.every
        return ["every"] if has_rounds else []

    @property
    def _turn(self) -> int:
        return int(self.participant.counts.turn) - self.participant.counts.extra_iterations

    @property
    def _every(self) -> int:
        """The default is meant for batches. Ten epochs alone would leave little to average."""
        return 1 if self.group.has_default_every and self.participant.counts.is_by_epoch else self.group.every

    def _pass_over_rounds(self, turn: int) -> None:
        """The rounds that ended by this turn went on without it."""
        counts = self.participant.counts
        counts.rounds = counts.last_update = max(counts.rounds, turn // self._every)
        self._pushed_turn = max(self._pushed_turn, turn)

    def _end_rounds(self, turn: int) -> None:
        """Take part in each round that ends by this turn."""
        counts, every = self.participant.counts, self._every
        while (counts.rounds + 1) * every <= turn and not self.participant.ending.has_fired:
            self._push((counts.rounds + 1) * every)

    def _push(self, turn: int) -> None:
        participant, counts, reader = self.participant, self.participant.counts, self.participant.reader
        counts.rounds += 1
        update, weight = Update(), 0
        if self._has_trained:
            update = self.weights.trained_update()
            if participant.team.is_pooled:
                weight = reader.rows_read - self._rows_pushed
            else:  # A member with less than a batch for each round speaks for the rounds that it had none in, too.
                weight = participant.order.rows * (counts.rounds - counts.last_update)
            counts.last_update = counts.rounds
        iterations = max(turn - self._pushed_turn, self.unpushed_batches)
        self._has_trained = False
        self._pushed_turn = turn
        self._rows_pushed = reader.rows_read
        self.push_update(update, max(weight, bool(update)), iterations, turn=max(turn, reader.position.turn))
