"""Scores from the sums that workers report. Means are weighted by samples."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

MAX_CLASSES, MAX_MATRIX = 10_000, 200
_ROUNDING = 1e-13  # a deviation below this share of the mean comes from the sums, and not from the data
# A score, and the two sums that it is the ratio of.
_RATIOS = {
    "accuracy": ("correct", "classified"),
    "top5": ("in_top5", "ranked"),
    "mae": ("absolute", "values"),
    "flagged": ("flagged", "screened"),
    "detection_rate": ("detected", "anomalies"),
    "false_alarm_rate": ("alarms", "normals"),
}


def losses(results: list[dict[str, Any]]) -> dict[str, Any]:
    sums, samples = (
        [sum(epoch) for epoch in itertools.zip_longest(*(result[key] for result in results), fillvalue=0)]
        for key in ("losses", "samples")
    )
    curve = [loss / count for loss, count in zip(sums, samples, strict=True) if count]
    return {"loss": curve[-1] if curve else None, "samples": sum(samples), "epoch_losses": curve}


def scores(tallies: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """`accuracy` is always there. The others are there for the models that they suit."""
    tallies, total = list(tallies), dict[str, Any]()
    for tally in tallies:
        for key, value in tally.items():
            if not isinstance(value, list | dict):
                total[key] = total[key] + value if key in total else value
    found = {name: total[part] / total[whole] for name, (part, whole) in _RATIOS.items() if total.get(whole)}
    if total.get("values"):
        found["rmse"] = math.sqrt(total["squared"] / total["values"])
    if not total.get("unestimated") and (each := _r2_by_target([x for x in tallies if x.get("estimated")])):
        found["r2"] = sum(each) / len(each)
    if total.get("tokens"):
        found["perplexity"] = math.exp(min(total["surprise"] / total["tokens"], 700))
    return {"accuracy": None} | found


def _r2_by_target(tallies: list[dict[str, Any]]) -> list[float]:
    """Without the targets that are constant, which have none."""
    widths, rows, found = {len(x["target_means"]) for x in tallies}, sum(x["estimated"] for x in tallies), []
    for target in range(widths.pop() if len(widths) == 1 else 0):  # tasks may give their workers different targets
        parts = [(x["estimated"], x["target_means"][target], x["target_spreads"][target]) for x in tallies]
        mean = math.fsum(count * own for count, own, _ in parts) / rows
        spread = math.fsum(within + count * (own - mean) ** 2 for count, own, within in parts)
        if spread > rows * (_ROUNDING * mean) ** 2:
            found.append(1 - sum(x["target_misses"][target] for x in tallies) / spread)
    return found


def by_class(tallies: list[dict[str, Any]], names: tuple[str, ...]) -> dict[str, Any]:
    """Precision, recall and F1, and the confusion matrix with a row for each true class."""
    pairs: Counter[str] = sum((Counter(tally.get("pairs")) for tally in tallies), Counter())
    cells = {(int(right), int(given)): count for key, count in pairs.items() for right, given in [key.split()]}
    is_right, is_given = Counter[int](), Counter[int]()
    for (right, given), count in cells.items():
        is_right[right] += count
        is_given[given] += count
    seen = sorted({*is_right, *is_given})
    if not seen or len(seen) > MAX_CLASSES:
        return {}
    is_named = seen[0] >= 0 and seen[-1] < len(names) <= MAX_CLASSES  # a task may have classes of its own
    labels = dict(enumerate(names)) if is_named else {index: str(index) for index in seen}
    classes = {}
    for index, name in labels.items():
        hits, actual, called = cells.get((index, index), 0), is_right[index], is_given[index]
        shares = {"precision": hits / called if called else None, "recall": hits / actual if actual else None}
        classes[name] = shares | {"f1": 2 * hits / max(1, actual + called), "samples": actual}
    matrix = (
        [[cells.get((right, given), 0) for given in labels] for right in labels] if len(labels) <= MAX_MATRIX else None
    )
    return {"classes": classes, "confusion": matrix}


def batch_counts(sent: int, done: int) -> dict[str, int]:
    return {"sent": sent, "done": done, "lost": sent - done}
