"""A member in prediction. Each sends its answers to the first, which counts them. In training, members are alone."""

import contextlib
from dataclasses import dataclass

import torch
from torch import Tensor

from orchestrator.protocol.message import Message
from orchestrator.protocol.orders import MemberOrder, Vote
from orchestrator.protocol.places import UNTRACED
from orchestrator.protocol.reports import VoteResult
from orchestrator.runtime.host import Host
from orchestrator.runtime.learning.score_sums import Answers
from orchestrator.runtime.learning.serialization import from_file, to_file
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.predictions import Predictions
from orchestrator.runtime.worker.strategy import Strategy
from orchestrator.strategies.ensemble.vote import check_guesses, sample_numbers, vote


@dataclass(frozen=True)
class Ballot(Message):
    """The payload has all of a member's answers."""

    awaited_as = "a vote"


def member(host: Host, conversation: Membership, order: MemberOrder) -> contextlib.nullcontext[Strategy]:
    assert order.vote and order.worker.group
    return contextlib.nullcontext(Voter(order.worker.group.name, order.vote))


class Voter(Strategy):
    def __init__(self, group: str, order: Vote) -> None:
        super().__init__()
        self._group, self._order = group, order
        self._parts: list[Tensors] = []

    def note_answers(self, source: str, batch: range, rows: Tensor | None, places: Tensor, answers: Answers) -> None:
        """If the rows are not known, only their order is left to pair them by."""
        count = len(answers.given)
        marks = {
            "batches": torch.full((count,), self._order.starts[source] + batch.start),
            "rows": torch.arange(count) if rows is None else rows,
            "is_guessed": torch.full((count,), rows is None),
            "is_recounted": torch.full((count,), rows is None and count != len(batch)),
            "places": places,
        }
        self._parts.append(marks | {key: value.cpu() for key, value in answers._asdict().items()})

    def finish_prediction(self) -> VoteResult | None:
        conversation = self.participant.conversation
        counter, *others = self._order.voters
        if self.participant.worker.name != counter:
            conversation.send(counter, Ballot(), to_file(_joined(self._parts)))
            return None
        ballots = [from_file(conversation.take(Ballot, other).payload) for other in others]
        cast = _joined([*self._parts, *filter(None, ballots)])
        return self._count(cast) if cast else None

    def _count(self, cast: Tensors) -> VoteResult:
        samples, answers = sample_numbers(cast), Answers(*(cast[key] for key in Answers._fields))
        is_guessed = torch.isin(samples, samples[cast["is_guessed"]])
        check_guesses(cast, samples, is_guessed, answers)
        outcome, first, disputed = vote(samples, answers)
        sums = self.participant.score_sums.blank()
        sums.add(outcome)
        predictions = Predictions(self.participant, self._group, is_vote=True)
        predictions.add(torch.where(is_guessed, cast["places"] | UNTRACED, cast["places"])[first], outcome)
        predictions.flush()
        return VoteResult(sums.to_json(), samples=len(outcome.given), votes=len(samples), disputed=disputed)


def _joined(parts: list[Tensors]) -> Tensors:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]} if parts else {}
