"""An ensemble's vote. Each member sends its answers to the first, which counts them."""

from typing import Any

import torch
from torch import Tensor

from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.orders import Vote
from orchestrator.runtime.training.predictions import Predictions
from orchestrator.runtime.training.stored import from_file, to_file
from orchestrator.runtime.training.tally import Answers, Tally


class Ballot:
    def __init__(self, phase: Membership, name: str, order: Vote) -> None:
        self._phase, self._name, self._voters, self._starts = phase, name, order.voters, order.starts
        self._parts: list[dict[str, Tensor]] = []

    def add(self, source: str, offset: int, places: Tensor, answers: Answers) -> None:
        samples = torch.arange(len(answers.given)) + self._starts[source] + offset
        self._parts.append(
            {"samples": samples, "places": places} | {key: value.cpu() for key, value in answers._asdict().items()}
        )

    def cast(self, tally: Tally, predictions: Predictions) -> dict[str, Any] | None:
        """The outcome, if this member is the one that counts."""
        if self._name != self._voters[0]:
            self._phase.send(self._voters[0], "ballot", to_file(_joined(self._parts)))
            return None
        others = [from_file(self._phase.take("ballot", each).payload) for each in self._voters[1:]]
        if not (cast := _joined([*self._parts, *filter(None, others)])):
            return None
        samples, places, answers = cast.pop("samples"), cast.pop("places"), Answers(**cast)
        outcome, first, disputed = vote(samples, answers)
        tally.add(outcome)
        predictions.add(places[first], outcome)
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
        mean = torch.zeros_like(right).index_add(0, place, answers.given.to(right.dtype)) / counts[:, None]
        return Answers(mean, torch.ones(len(counts)), right), first, disputed
    classes = int(answers.given.max()) + 1
    pairs, pair_of = (place * classes + answers.given).unique(return_inverse=True)
    weights = 1 + answers.confidence.double().clamp(0, 1) / (int(counts.max()) + 1)
    ranked = torch.bincount(pair_of, weights).argsort(descending=True, stable=True)
    best = torch.full_like(counts, len(ranked)).scatter_reduce(
        0, pairs[ranked] // classes, torch.arange(len(ranked)), "amin"
    )
    share = torch.bincount(pair_of)[ranked][best] / counts
    return Answers(pairs[ranked][best] % classes, share, right), first, disputed


def _joined(parts: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat([part[key] for part in parts]) for key in parts[0]} if parts else {}
