"""The parts of a page that take more than a loop in the template."""

import difflib
import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from orchestrator.diagrams.scene import Scene
from orchestrator.diagrams.svg import topology_svg
from orchestrator.domain.experiment import Phase
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from orchestrator.results.figures import SCORES, Curve, curves, scores_in, shown
from orchestrator.results.record import RunResult
from orchestrator.results.report.charts import COLOURS, Chart, Line, line_chart
from orchestrator.spec.redaction import HIDDEN
from orchestrator.wording import size

_CHARTED = ("loss", "accuracy", "mae", "perplexity", "detection_rate")
_MEAN_POINTS = 150


def run_charts(run: RunResult) -> list[Chart]:
    charts, path = [], next(run.folder.glob("exp_*.json"), None)
    phases = {each.name: each for each in read_exp(json.loads(path.read_bytes())).phases} if path else {}
    for (phase, key), alike in _by_chart(run.record).items():
        lines, colour = [], 0
        for split in ("train", "validation"):
            own, dashed = [each for each in alike if each.split == split], " dashed" * (split == "validation")
            if len(own) > COLOURS // 2:
                lines += [Line(f"each of {len(own)}", each.points, "faint") for each in own]
                own = [Curve(phase, "mean", split, key, _mean(own))]
            for colour, curve in enumerate(own, colour):  # noqa: B020
                lines.append(Line(f"{curve.name}, {split}", curve.points, f"c{colour}{dashed}"))
            colour += bool(own)
        title = SCORES[key] if key == "loss" else f"{SCORES[key]} on {_validated_rows(phases.get(phase))}"
        charts.append(line_chart(f"{title}, {phase}", lines))
    return charts


def _validated_rows(phase: Phase | None) -> str:
    if not phase:
        return "validation rows"
    if phase.validation_file:
        return phase.validation_file
    data, stream = phase.data, phase.streams[0]
    if stream.holds_set_aside:
        return "rows set aside from training"
    total = stream.own_rows or data.rows or 0
    return "held-out rows" if data.holdout and stream.held == (data.held_from(total), total) else "validation rows"


def best_scores(phase: dict[str, Any], team: str) -> str:
    """What the weights that it kept scored in validation, if they were validated."""
    iteration = phase["best"][team]["iteration"]
    found = next(
        (each for each in phase["validation"].get(team, ()) if each["iteration"] == iteration), dict[str, Any]()
    )
    return ", ".join(f"{SCORES[key]} {shown(found[key], key)}" for key in scores_in([found]))


def compared_charts(runs: list[RunResult]) -> list[Chart]:
    lines: dict[tuple[str, str, str], list[Line]] = defaultdict(list)
    for number, run in enumerate(runs):
        for (phase, key), alike in _by_chart(run.record).items():
            for split in dict.fromkeys(each.split for each in alike):
                points = _mean([each for each in alike if each.split == split])
                lines[phase, split, key].append(
                    Line(f"Run {number + 1}", points, f"c{number % COLOURS}" + " dashed" * (number >= COLOURS))
                )
    names = {"train": "Training", "validation": "Validation"}
    return [
        line_chart(f"{names[split]} {SCORES[key].lower()}, {phase}", own) for (phase, split, key), own in lines.items()
    ]


def _by_chart(record: dict[str, Any]) -> dict[tuple[str, str], list[Curve]]:
    found = defaultdict(list)
    for curve in (each for each in curves(record) if each.figure in _CHARTED):
        found[curve.phase, curve.figure].append(curve)
    return found


def _mean(alike: list[Curve]) -> list[tuple[int, float]]:
    """Of the points in each stretch of iterations."""
    step = max(-(-max(each.points[-1][0] for each in alike) // _MEAN_POINTS), *(each.points[0][0] for each in alike), 1)
    stretches = defaultdict(list)
    for x, y in (point for each in alike for point in each.points):
        stretches[-(-x // step)].append((x, y))
    return [(max(x for x, _ in own), sum(y for _, y in own) / len(own)) for _, own in sorted(stretches.items())]


def topology(run: RunResult) -> Markup | None:
    paths = [next(run.folder.glob(f"{prefix}_*.json"), None) for prefix in ("dc", "conn", "exp")]
    if not all(paths):
        return None
    dc, conn, exp = (json.loads(path.read_bytes()) for path in paths if path)
    cluster, loads = (
        read_topology(dc, conn),
        {frozenset(each["between"]): each["bytes"] for each in run.record.get("links", ())},
    )
    notes = {
        name: f"{size(each['bytes'])}, {each['batches']:,} batches" for name, each in run.record["routers"].items()
    }
    for name in cluster.entities.keys() - notes.keys():
        if carried := sum(load for ends, load in loads.items() if name in ends):
            notes[name] = size(carried)
    return Markup(topology_svg(Scene(cluster, read_exp(exp)), notes, loads))


@dataclass(frozen=True)
class Difference:
    number: int
    lines: list[tuple[str, str]]  # a class for each, and its text


def hides_values(spec: str) -> bool:
    return HIDDEN in spec


def differences(specs: list[str]) -> list[Difference]:
    """Each later run's spec against the first's."""
    first, *later = (spec.splitlines() for spec in specs)
    kinds = {"+": "added", "-": "removed", "@": "gap"}
    return [
        Difference(
            number,
            [
                (kinds.get(x[0], ""), "..." if x[0] == "@" else x)
                for x in [*difflib.unified_diff(first, lines, n=2, lineterm="")][3:]
            ],
        )
        for number, lines in enumerate(later, 2)
    ]


def is_best(phase: dict[str, Any], key: str, alike: list[dict[str, Any]]) -> bool:
    values = {each[key] for each in alike if each.get(key) is not None and each["complete"]}
    best = max if key in ("accuracy", "top5", "r2", "detection_rate") else min
    return len(values) > 1 and key != "flagged" and phase.get(key) == best(values)
