"""Count an ensemble's votes."""

import torch
from torch import Tensor

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.score_sums import Answers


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


def sample_numbers(cast: dict[str, Tensor]) -> Tensor:
    """A number for each answer, the same for those on one sample."""
    samples, apart = cast["batches"] + cast["rows"], cast["is_recounted"]
    if apart.any():  # a batch that has grown would reach into the next one's numbers
        pairs = torch.stack([cast["batches"][apart], cast["rows"][apart]], dim=1)
        samples[apart] = samples.max() + 1 + pairs.unique(dim=0, return_inverse=True)[1]
    return samples


def check_guesses(cast: dict[str, Tensor], samples: Tensor, is_guessed: Tensor, answers: Answers) -> None:
    """Answers are paired by their order only while nothing shows that the members' orders differ."""
    if not is_guessed.any():
        return
    batches, apart = cast["batches"], cast["is_recounted"]
    disputed = vote(samples[is_guessed], Answers(*(each[is_guessed] for each in answers)))[2]
    if disputed or torch.isin(batches[apart], batches[~apart]).any():
        cause = "the ensemble's members give different rows, and those of a task's preprocess cannot be traced"
        raise RuntimeFault(f"{cause}. Pick rows by indexing the batch's tensors, as in batch.labels[chosen].")
