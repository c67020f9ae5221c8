"""An ensemble's vote. Each member sends its answers to the first, which counts them."""

from typing import Any

import torch
from torch import Tensor

from orchestrator.protocol.orders import Vote
from orchestrator.protocol.places import UNTRACED
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.score_sums import Answers, ScoreSums
from orchestrator.runtime.learning.serialization import from_file, to_file
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.predictions import Predictions


class Ballot:
    def __init__(self, phase: Membership, name: str, order: Vote) -> None:
        self._phase, self._name, self._voters, self._starts = phase, name, order.voters, order.starts
        self._parts: list[dict[str, Tensor]] = []

    def add(self, source: str, batch: range, rows: Tensor | None, places: Tensor, answers: Answers) -> None:
        """`rows` are those of the batch that the answers are for. If they are not known, only their order is left."""
        count = len(answers.given)
        marks = {
            "batches": torch.full((count,), self._starts[source] + batch.start),
            "rows": torch.arange(count) if rows is None else rows,
            "is_guessed": torch.full((count,), rows is None),
            "is_recounted": torch.full((count,), rows is None and count != len(batch)),
            "places": places,
        }
        self._parts.append(marks | {key: value.cpu() for key, value in answers._asdict().items()})

    def cast(self, tally: ScoreSums, predictions: Predictions) -> dict[str, Any] | None:
        """The outcome, if this member is the one that counts."""
        if self._name != self._voters[0]:
            untyped.send(self._phase, self._voters[0], "ballot", to_file(_joined(self._parts)))
            return None
        others = [from_file(untyped.take(self._phase, "ballot", each).payload) for each in self._voters[1:]]
        if not (cast := _joined([*self._parts, *filter(None, others)])):
            return None
        samples, answers = _samples(cast), Answers(*(cast[key] for key in Answers._fields))
        is_guessed = torch.isin(samples, samples[cast["is_guessed"]])
        _check_guesses(cast, samples, is_guessed, answers)
        outcome, first, disputed = vote(samples, answers)
        tally.add(outcome)
        predictions.add(torch.where(is_guessed, cast["places"] | UNTRACED, cast["places"])[first], outcome)
        return {"tally": tally.to_json(), "samples": len(outcome.given), "votes": len(samples), "disputed": disputed}


def vote(samples: Tensor, answers: Answers) -> tuple[Answers, Tensor, int]:
    """The majority, with ties going to the surer members; for values, the mean. The confidence is the winner's share.

    Also returns where each sample first comes, and how many samples' labels disagree.
    """
    _, place, counts = samples.unique(return_inverse=True, return_counts=True)
    first = torch.full_like(counts, len(place)).scatter_reduce(0, place, torch.arange(len(place)), "amin")
    right = answers.right[first]
    disputed = len(place[(right[place] != answers.right).reshape(len(place), -1).any(dim=1)].unique())
    if answers.given.is_floating_point():
        sums = torch.zeros(len(counts), answers.given.shape[1]).double().index_add(0, place, answers.given.double())
        return (
            Answers((sums / counts[:, None]).to(answers.given.dtype), torch.ones(len(counts)), right),
            first,
            disputed,
        )
    classes = int(answers.given.max()) + 1
    pairs, pair_of = (place * classes + answers.given).unique(return_inverse=True)
    weights = 1 + answers.confidence.double().clamp(0, 1) / (int(counts.max()) + 1)
    ranked = torch.bincount(pair_of, weights).argsort(descending=True, stable=True)
    best = torch.full_like(counts, len(ranked)).scatter_reduce(
        0, pairs[ranked] // classes, torch.arange(len(ranked)), "amin"
    )
    share = torch.bincount(pair_of)[ranked][best] / counts
    return Answers(pairs[ranked][best] % classes, share, right), first, disputed


def _samples(cast: dict[str, Tensor]) -> Tensor:
    """A number for each answer, the same for those on one sample."""
    samples, apart = cast["batches"] + cast["rows"], cast["is_recounted"]
    if apart.any():  # a batch that has grown would reach into the next one's numbers
        pairs = torch.stack([cast["batches"][apart], cast["rows"][apart]], dim=1)
        samples[apart] = samples.max() + 1 + pairs.unique(dim=0, return_inverse=True)[1]
    return samples


def _check_guesses(cast: dict[str, Tensor], samples: Tensor, is_guessed: Tensor, answers: Answers) -> None:
    """Answers are paired by their order only while nothing shows that the members' orders differ."""
    if not is_guessed.any():
        return
    batches, apart = cast["batches"], cast["is_recounted"]
    disputed = vote(samples[is_guessed], Answers(*(each[is_guessed] for each in answers)))[2]
    if disputed or torch.isin(batches[apart], batches[~apart]).any():
        cause = "the ensemble's members give different rows, and those of a task's preprocess cannot be traced"
        raise RuntimeFault(f"{cause}. Pick rows by indexing the batch's tensors, as in batch.labels[chosen].")


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]} if parts else {}
