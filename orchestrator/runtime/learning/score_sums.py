"""A worker's running sums, from which the main server works out the scores."""

from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from orchestrator.domain import codes
from orchestrator.domain.model import Model
from orchestrator.protocol.score_totals import CountName, ScoreTotals, SumName, class_pairs, pair_key
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.generated_module import parts_of
from orchestrator.runtime.learning.learner import Learner

_UNLABELLED = -1
_LEAST_SPREAD = 1e-8  # A smaller share of the plain squares is lost to rounding when it is subtracted from them.


class Answers(NamedTuple):
    """A model's answer for each row of a batch."""

    given: Tensor  # a class index, or values
    confidence: Tensor  # in that class, or a detector's error
    right: Tensor  # the label


class _TargetSums(NamedTuple):
    """What R2 needs. Each tensor has an entry for each target."""

    rows: int
    means: Tensor
    spreads: Tensor  # squared distances from the mean, since plain squares of large targets would cancel
    misses: Tensor  # squared errors

    @classmethod
    def of(cls, right: Tensor, errors: Tensor) -> "_TargetSums":
        means = right.mean(dim=0)
        return cls(len(right), means, (right - means).square().sum(dim=0), errors.square().sum(dim=0))

    def merged(self, other: "_TargetSums") -> "_TargetSums":
        """By the pairwise update of Chan, Golub and LeVeque."""
        rows = self.rows + other.rows
        shift = other.means - self.means
        share = other.rows / rows
        spreads = self.spreads + (other.spreads + shift.square() * self.rows * share)
        return _TargetSums(rows, self.means + shift * share, spreads, self.misses + other.misses)


class ScoreSums:
    def __init__(self, learner: Learner | None, model: Model) -> None:
        self._learner = learner
        self._model = model
        self._totals = ScoreTotals()
        self._pairs: Counter[tuple[int, int]] = Counter()  # rows, by the right class and the one given
        self._targets: _TargetSums | None = None

    def blank(self) -> "ScoreSums":
        return ScoreSums(self._learner, self._model)

    def restore(self, totals: ScoreTotals) -> None:
        totals = _from_format_1(totals) if "target_sums" in totals else totals.copy()
        self._totals = totals
        self._pairs = class_pairs(totals)
        self._targets = None
        if rows := totals.get("estimated"):
            lists = [totals["target_means"], totals["target_spreads"], totals["target_misses"]]
            device = self._learner.device if self._learner else "cpu"
            means, spreads, misses = torch.tensor(lists, dtype=torch.float64, device=device)
            self._targets = _TargetSums(rows, means, spreads, misses)

    def to_json(self) -> ScoreTotals:
        totals = self._totals.copy()
        totals["pairs"] = {pair_key(right, given): rows for (right, given), rows in self._pairs.items()}
        totals["classified"] = self._pairs.total()
        totals["correct"] = sum(rows for (right, given), rows in self._pairs.items() if right == given)
        if self._targets:
            totals["estimated"] = self._targets.rows
            totals["target_means"] = self._targets.means.tolist()
            totals["target_spreads"] = self._targets.spreads.tolist()
            totals["target_misses"] = self._targets.misses.tolist()
        return totals

    def add_batch(self, batch: Batch, raw: Tensor, loss: float) -> Answers:
        """`raw` is what the module's body gave for the batch."""
        assert self._learner
        rows = len(batch.features)
        with torch.no_grad():
            raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
            answers = _answers(self._learner, batch, raw)
            if self._learner.objective.has_classes and raw.shape[1] > 1:
                top5 = raw.topk(min(5, raw.shape[1])).indices
                self._count("ranked", rows)
                self._count("in_top5", int((top5 == answers.right[:, None]).sum()))
            if self._model.predicts == codes.TOKENS and self._model.loss.type == "cross_entropy":
                self._count("tokens", rows)
                self._sum("surprise", loss * rows)
            self.add(answers)
        return answers

    def add(self, answers: Answers) -> None:
        given, _, right = answers
        if self._model.detector:
            self._count("screened", len(given))
            self._sum("flagged", given.sum().item())
            if right[0] == _UNLABELLED:
                return
            self._add_detections(given, right)
        if given.is_floating_point():
            self._add_values(given, right.double())
        else:
            self._pairs.update(zip(right.tolist(), given.tolist(), strict=True))

    def _add_detections(self, flags: Tensor, is_anomaly: Tensor) -> None:
        self._sum("anomalies", is_anomaly.sum().item())
        self._sum("detected", (flags * is_anomaly).sum().item())
        self._count("alarms", int((flags > is_anomaly).sum()))
        self._count("normals", int((is_anomaly == 0).sum()))

    def _add_values(self, given: Tensor, right: Tensor) -> None:
        errors = given - right
        self._count("values", errors.numel())
        self._sum("absolute", errors.abs().sum().item())
        self._sum("squared", errors.square().sum().item())
        if self._model.predicts != codes.INPUTS:
            batch = _TargetSums.of(right, errors)
            self._targets = self._targets.merged(batch) if self._targets else batch

    def _count(self, name: CountName, amount: int) -> None:
        self._totals[name] = self._totals.get(name, 0) + amount

    def _sum(self, name: SumName, amount: float) -> None:
        self._totals[name] = self._totals.get(name, 0) + amount


def _answers(learner: Learner, batch: Batch, raw: Tensor) -> Answers:
    parts = parts_of(learner.module)
    outputs: Tensor = parts.head(raw)
    if learner.model.detector:
        errors = learner.objective.errors(raw, batch).square().sum(dim=1)
        labels = batch.labels.flatten() if batch.labels.numel() else torch.full_like(errors, _UNLABELLED)
        return Answers(parts.detector(errors), errors, labels.long())
    right = learner.objective.targets(batch)
    if learner.objective.has_classes:
        return Answers(parts.classify(outputs), _confidence(outputs, learner.model.gives_logits), right)
    return Answers(outputs, outputs[:, 0], right)


def _confidence(outputs: Tensor, are_logits: bool) -> Tensor:
    """The probability of each row's likeliest class. One output stands for two classes."""
    if outputs.shape[1] > 1:
        probabilities = outputs.softmax(dim=1) if are_logits else outputs
        return probabilities.amax(dim=1)
    probabilities = outputs.sigmoid() if are_logits else outputs
    return 0.5 + (probabilities[:, 0] - 0.5).abs()


def _from_format_1(saved: ScoreTotals) -> ScoreTotals:
    """Those checkpoints pooled the plain squares of all targets. Where R2 cannot be had from that, there is none."""
    totals = saved.copy()
    rows = totals.pop("estimated")
    missed = totals.pop("missed")
    sums = totals.pop("target_sums")
    squares = totals.pop("target_squares")
    spread = squares - sums[0] ** 2 / rows
    if len(sums) > 1 or spread < _LEAST_SPREAD * squares:
        totals["unestimated"] = rows
    else:
        totals["estimated"] = rows
        totals["target_means"] = [sums[0] / rows]
        totals["target_spreads"] = [spread]
        totals["target_misses"] = [missed]
    return totals
