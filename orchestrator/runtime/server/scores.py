"""Scores from the sums that workers report. Means are weighted by samples."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from orchestrator.protocol.record import ClassScores
from orchestrator.protocol.score_totals import CountName, ScoreTotals, SumName, class_pairs

MAX_CLASSES = 10_000  # With more, there are no scores by class.
MAX_MATRIX = 200  # With more classes, there is no confusion matrix.
_ROUNDING = 1e-13  # A deviation below this share of the mean comes from rounding, and not from the data.
_LARGEST_EXPONENT = 700  # `math.exp` overflows soon after.
# Each score that is a plain ratio, with its numerator and its denominator.
_RATIOS: dict[str, tuple[CountName | SumName, CountName | SumName]] = {
    "accuracy": ("correct", "classified"),
    "top5": ("in_top5", "ranked"),
    "mae": ("absolute", "values"),
    "flagged": ("flagged", "screened"),
    "detection_rate": ("detected", "anomalies"),
    "false_alarm_rate": ("alarms", "normals"),
}


class ScoresByClass(NamedTuple):
    classes: dict[str, ClassScores]
    confusion: list[list[int]] | None  # a row for each true class


def scores(reported: Iterable[ScoreTotals]) -> dict[str, float | None]:
    """By name. `accuracy` is always there, and the others only for the models that they suit."""
    workers = list(reported)

    def total(name: CountName | SumName) -> float:
        return sum(each[name] for each in workers if name in each)

    found: dict[str, float | None] = {"accuracy": None}
    for name, (part, whole) in _RATIOS.items():
        if total(whole):
            found[name] = total(part) / total(whole)
    if total("values"):
        found["rmse"] = math.sqrt(total("squared") / total("values"))
    if not total("unestimated") and (by_target := _r2_by_target(workers)):
        found["r2"] = sum(by_target) / len(by_target)
    if total("tokens"):
        found["perplexity"] = math.exp(min(total("surprise") / total("tokens"), _LARGEST_EXPONENT))
    return found


def _r2_by_target(reported: list[ScoreTotals]) -> list[float]:
    """A constant target has no R2, and is left out."""
    workers = [each for each in reported if each.get("estimated")]
    widths = {len(each["target_means"]) for each in workers}
    if len(widths) != 1:  # A task may give its workers different targets.
        return []
    rows = sum(each["estimated"] for each in workers)
    found = []
    for target in range(widths.pop()):
        mean = math.fsum(each["estimated"] * each["target_means"][target] for each in workers) / rows
        spread = math.fsum(
            each["target_spreads"][target] + each["estimated"] * (each["target_means"][target] - mean) ** 2
            for each in workers
        )
        if spread > rows * (_ROUNDING * mean) ** 2:
            found.append(1 - sum(each["target_misses"][target] for each in workers) / spread)
    return found


def by_class(workers: Iterable[ScoreTotals], names: tuple[str, ...]) -> ScoresByClass | None:
    """Precision, recall and F1, and the confusion matrix. There are none without classes, or with too many."""
    pairs: Counter[tuple[int, int]] = Counter()
    for each in workers:
        pairs += class_pairs(each)
    actual: Counter[int] = Counter()
    predicted: Counter[int] = Counter()
    for (right, given), rows in pairs.items():
        actual[right] += rows
        predicted[given] += rows
    seen = sorted({*actual, *predicted})
    if not seen or len(seen) > MAX_CLASSES:
        return None
    are_named = seen[0] >= 0 and seen[-1] < len(names) <= MAX_CLASSES  # A task may have classes of its own.
    labels = dict(enumerate(names)) if are_named else {index: str(index) for index in seen}
    classes = {
        name: _class_scores(pairs[index, index], actual[index], predicted[index]) for index, name in labels.items()
    }
    confusion = None
    if len(labels) <= MAX_MATRIX:
        confusion = [[pairs[right, given] for given in labels] for right in labels]
    return ScoresByClass(classes=classes, confusion=confusion)


def _class_scores(hits: int, actual: int, predicted: int) -> ClassScores:
    return ClassScores(
        precision=hits / predicted if predicted else None,
        recall=hits / actual if actual else None,
        f1=2 * hits / max(1, actual + predicted),
        samples=actual,
    )
