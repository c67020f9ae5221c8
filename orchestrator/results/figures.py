"""A record's figures in the forms that tables, charts and data frames share."""

from dataclasses import dataclass
from typing import Any

SCORES = {
    "loss": "Loss",
    "accuracy": "Accuracy",
    "top5": "Top-5",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R2",
    "perplexity": "Perplexity",
    "flagged": "Flagged",
    "detection_rate": "Detected",
    "false_alarm_rate": "False alarms",
}


@dataclass(frozen=True)
class Curve:
    phase: str
    name: str  # of a worker, or for a validation perhaps a group
    split: str  # train or validation
    figure: str
    points: list[tuple[int, float]]  # by iteration


def curves(record: dict[str, Any]) -> list[Curve]:
    found = []
    for phase in (each for each in record["phases"] if each["type"] == "training"):
        for name, worker in phase["workers"].items():
            found.append(Curve(phase["name"], name, "train", "loss", [(x, y) for x, y in worker.get("curve", ())]))
        for name, validations in phase["validation"].items():
            for key in SCORES:
                points = [(each["iteration"], each[key]) for each in validations if each.get(key) is not None]
                found.append(Curve(phase["name"], name, "validation", key, points))
    return [curve for curve in found if curve.points]


def scores_in(parts: list[dict[str, Any]]) -> list[str]:
    """Those that any of them has."""
    return [key for key in SCORES if any(part.get(key) is not None for part in parts)]
