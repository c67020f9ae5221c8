"""A worker's participants of one round, trained several at a time. They have no state of their own."""

import math
from collections.abc import Iterator

from orchestrator.protocol.population import Drawn
from orchestrator.runtime.aggregation.population_member import Outgoing, PopulationMember
from orchestrator.runtime.learning.batch import Batch, from_rows
from orchestrator.runtime.learning.shared_weights import PACKED
from orchestrator.runtime.learning.stacked import Lesson, Outcome, Stack, most_copies
from orchestrator.runtime.population.naming import naming
from orchestrator.runtime.population.share_reader import cuts
from orchestrator.runtime.population.shares import BULK_BYTES, Shares
from orchestrator.runtime.transforms.update import Update


class StackedCohort:
    def __init__(self, member: PopulationMember, shares: Shares) -> None:
        self._member, self._shares = member, shares
        self._participant, self._team = member.participant, member.participant.team
        assert self._team.population and self._team.rounds
        self._population, self._plan = self._team.population, self._team.rounds
        self._most_copies = most_copies(self._participant.learner)
        batch_bytes = self._population.batch_size * self._team.phase.data.row_bytes
        self._most_batches = max(1, BULK_BYTES // batch_bytes)  # in memory at once

    def train(self, cohort: list[Drawn]) -> Iterator[Outgoing]:
        """In the cohort's order."""
        together: list[Drawn] = []
        batches = 0
        for drawn in cohort:
            own = self._population.batches_in_round(drawn.number)
            if together and (len(together) == self._most_copies or batches + own > self._most_batches):
                yield from self._train_together(together)
                together, batches = [], 0
            together.append(drawn)
            batches += own
        yield from self._train_together(together)

    def _train_together(self, together: list[Drawn]) -> Iterator[Outgoing]:
        member, rows = self._member, self._population.shares
        by_rows = sorted(together, key=lambda drawn: -rows[drawn.number])
        numbers = [drawn.number for drawn in by_rows]
        stack = Stack(self._participant.learner, member.weights.base, len(together))
        for outcome in stack.train([self._lessons(drawn) for drawn in by_rows]):
            self._record(outcome, numbers)
        differences = dict(zip(numbers, stack.differences(), strict=True))
        for number, _ in together:
            with naming(number):
                weight, tensors = member.to_send(self._participant, Update({PACKED: differences[number]}), rows[number])
            yield Outgoing(number, weight, tensors)

    def _lessons(self, drawn: Drawn) -> Iterator[Lesson]:
        count, finished = self._population.batches_in_round(drawn.number), self._member.directive.progress.round
        for place, batch in enumerate(self._batches(drawn, count)):
            turn = self._plan.turn_of(finished, place, count)
            yield Lesson(batch, self._participant.rate(turn - 1), self._plan.epoch_of(turn), turn)

    def _batches(self, drawn: Drawn, count: int) -> Iterator[Batch]:
        due = range(drawn.rounds * count, (drawn.rounds + 1) * count)
        for start in range(0, count, self._most_batches):
            chosen = [cut.positions for cut in cuts(self._team, drawn.number, due[start : start + self._most_batches])]
            payload = self._shares.read(drawn.number, [position for each in chosen for position in each])
            features, labels = from_rows(payload, self._team.phase.data).to(self._member.device)
            sizes = [len(each) for each in chosen]
            yield from map(Batch, features.split_with_sizes(sizes), labels.split_with_sizes(sizes))

    def _record(self, outcome: Outcome, numbers: list[int]) -> None:
        participant, (batch, _, epoch, turn) = self._participant, outcome.lesson
        if not math.isfinite(outcome.loss):
            self._name_diverged(outcome, numbers)
        participant.log.add_loss(epoch, outcome.loss, len(outcome.raw), turn)
        if participant.is_scored(epoch, is_last=epoch == self._team.epochs - 1):
            participant.score(epoch, batch, outcome.loss, outcome.raw)
        participant.conversation.status.iteration += 1  # This shows that nothing has stalled.

    def _name_diverged(self, outcome: Outcome, numbers: list[int]) -> None:
        """The log refuses the first of their own losses that is not finite."""
        participant, (batch, _, epoch, turn) = self._participant, outcome.lesson
        size = len(outcome.raw) // len(outcome.copies)
        for place, copy in enumerate(outcome.copies):
            own = slice(place * size, (place + 1) * size)
            loss = participant.learner.objective.loss(outcome.raw[own], batch.rows(own))
            with naming(numbers[copy]):
                participant.log.add_loss(epoch, loss.item(), size, turn)
