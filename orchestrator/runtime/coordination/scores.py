"""Scores from the sums that workers report. Means are weighted by samples."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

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
    total: dict[str, Any] = {}
    for tally in tallies:
        for key, value in tally.items():
            if key not in total:
                total[key] = value
            else:
                total[key] = (
                    list(map(sum, zip(total[key], value, strict=True))) if type(value) is list else total[key] + value
                )
    found = {name: total[part] / total[whole] for name, (part, whole) in _RATIOS.items() if total.get(whole)}
    if total.get("values"):
        found["rmse"] = math.sqrt(total["squared"] / total["values"])
    if total.get("estimated"):
        spread = total["target_squares"] - sum(each**2 for each in total["target_sums"]) / total["estimated"]
        found |= {"r2": 1 - total["missed"] / spread} if spread > 1e-12 * total["target_squares"] else {}
    if total.get("tokens"):
        found["perplexity"] = math.exp(min(total["surprise"] / total["tokens"], 700))
    return {"accuracy": None} | found


def batch_counts(sent: int, done: int) -> dict[str, int]:
    sent = max(sent, done)  # a source's last report can be older than its worker's
    return {"sent": sent, "done": done, "lost": sent - done}
