"""A record's figures in the forms that tables, charts and data frames share."""

from dataclasses import dataclass
from typing import Any

from orchestrator.templating import render
from orchestrator.wording import figure, size, some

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
_SHARES = ("accuracy", "top5", "flagged", "detection_rate", "false_alarm_rate", "precision", "recall", "f1")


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


def shown(value: float | None, key: str = "") -> str:
    return "" if value is None else f"{value:.1%}" if key in _SHARES else figure(value)


def headline(record: dict[str, Any]) -> list[tuple[str, str]]:
    """The scores of the last phase that has any, then what the run did."""
    phases, tiles = record["phases"], []
    for phase in [each for each in phases if any(each.get(key) is not None for key in SCORES)][-1:]:
        keys = [
            key for key in (*list(SCORES)[1:], "loss") if phase.get(key) is not None and key not in ("top5", "flagged")
        ]
        name = f"last epoch of {phase['name']}" if phase.get("best") else phase["name"]
        tiles += [(f"{SCORES[key]}, {name}", shown(phase[key], key)) for key in keys[:3]]
    if phases:
        tiles += [(f"Batches {key}", figure(sum(each["batches"][key] for each in phases))) for key in ("done", "lost")]
    seconds = record.get("seconds") or record.get("job", {}).get("seconds")
    return [*tiles, ("Seconds", f"{seconds:,.1f}")] if seconds else tiles


def render_page(template: str, **values: Any) -> bytes:
    helpers = {
        "titles": SCORES,
        "scores_in": scores_in,
        "shown": shown,
        "headline": headline,
        "size": size,
        "some": some,
    }
    return render(f"report/{template}", **helpers, **values)
