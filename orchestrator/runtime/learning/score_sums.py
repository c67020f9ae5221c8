"""Sums from which scores are made. Those of several workers add up."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from orchestrator.domain import codes
from orchestrator.domain.model import Model
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.learner import Learner

_UNLABELLED = -1
_LEAST_SPREAD = 1e-8  # as a share of the plain squares, for a difference from them to keep its digits


class Answers(NamedTuple):
    """For each row."""

    given: Tensor  # a class index, or values
    confidence: Tensor  # in that class, or a detector's error
    right: Tensor


class ScoreSums:
    def __init__(self, learner: Learner | None, model: Model) -> None:
        self._learner, self._model = learner, model
        self._sums: dict[str, Any] = {}
        self._pairs: Counter[tuple[int, int]] = Counter()  # of the right class and the one given

    def blank(self) -> "ScoreSums":
        return ScoreSums(self._learner, self._model)

    def restore(self, sums: dict[str, Any]) -> None:
        self._pairs = Counter(
            {(int(a), int(b)): n for key, n in sums.get("pairs", {}).items() for a, b in [key.split()]}
        )
        sums = {key: value for key, value in sums.items() if key not in ("pairs", "classified", "correct")}
        sums = _with_spreads(sums) if "target_sums" in sums else sums
        device = self._learner.device if self._learner else "cpu"
        self._sums = {
            key: torch.tensor(x, dtype=torch.float64, device=device) if type(x) is list else x
            for key, x in sums.items()
        }

    def add_batch(self, batch: Batch, raw: Tensor, loss: float) -> Answers:
        assert self._learner
        module, objective, rows = self._learner.module, self._learner.objective, batch.features
        with torch.no_grad():
            raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
            outputs, right = module.head(raw), objective.targets(batch)
            if self._model.detector:
                errors = objective.errors(raw, batch).square().sum(dim=1)
                marks = batch.labels.flatten() if batch.labels.numel() else torch.full_like(errors, _UNLABELLED)
                answers = Answers(module.detector(errors), errors, marks.long())
            elif objective.has_classes:
                chances = outputs
                if self._model.gives_logits:
                    chances = outputs.softmax(dim=1) if raw.shape[1] > 1 else outputs.sigmoid()
                sureness = chances.amax(dim=1) if raw.shape[1] > 1 else 0.5 + (chances[:, 0] - 0.5).abs()
                answers = Answers(module.classify(outputs), sureness, right)
            else:
                answers = Answers(outputs, outputs[:, 0], right)
            if objective.has_classes and raw.shape[1] > 1:
                self._add(ranked=len(rows), in_top5=(raw.topk(min(5, raw.shape[1])).indices == right[:, None]).sum())
            if self._model.predicts == codes.TOKENS and self._model.loss.type == "cross_entropy":
                self._add(tokens=len(rows), surprise=loss * len(rows))
            self.add(answers)
        return answers

    def add(self, answers: Answers) -> None:
        given, right = answers.given, answers.right
        if self._model.detector:
            self._add(screened=len(given), flagged=given.sum())
            if right[0] == _UNLABELLED:
                return
            self._add(anomalies=right.sum(), detected=(given * right).sum(), alarms=(given > right).sum())
            self._add(normals=(right == 0).sum())
        if not given.is_floating_point():
            self._pairs.update(zip(right.tolist(), given.tolist(), strict=True))
            return
        right = right.double()
        errors = given - right
        self._add(values=errors.numel(), absolute=errors.abs().sum(), squared=errors.square().sum())
        if self._model.predicts != codes.INPUTS:
            self._add_targets(right, errors)

    def to_json(self) -> dict[str, Any]:
        sums = {key: value.tolist() if isinstance(value, Tensor) else value for key, value in self._sums.items()}
        correct = sum(count for (right, given), count in self._pairs.items() if right == given)
        pairs = {f"{right} {given}": count for (right, given), count in self._pairs.items()}
        return sums | {"pairs": pairs, "classified": self._pairs.total(), "correct": correct}

    def _add_targets(self, right: Tensor, errors: Tensor) -> None:
        """Squares are taken about the mean, since those of large targets would cancel."""
        before, rows, means = self._sums.get("estimated", 0), len(right), right.mean(dim=0)
        shift, share = means - self._sums.get("target_means", 0), rows / (before + rows)
        spreads = (right - means).square().sum(dim=0) + shift.square() * before * share
        self._add(estimated=rows, target_means=shift * share, target_spreads=spreads)
        self._add(target_misses=errors.square().sum(dim=0))

    def _add(self, **amounts: Any) -> None:
        for key, amount in amounts.items():
            self._sums[key] = self._sums.get(key, 0) + amount


def _with_spreads(sums: dict[str, Any]) -> dict[str, Any]:
    """Checkpoints of format 1 pooled the targets' plain squares. Where R2 cannot be had from those, there is none."""
    sums = dict(sums)
    rows, missed, totals, squares = map(sums.pop, ("estimated", "missed", "target_sums", "target_squares"))
    spread = squares - totals[0] ** 2 / rows
    if len(totals) > 1 or spread < _LEAST_SPREAD * squares:
        return sums | {"unestimated": rows}
    target = {"target_means": [totals[0] / rows], "target_spreads": [spread], "target_misses": [missed]}
    return sums | {"estimated": rows} | target
