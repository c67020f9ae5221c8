"""The parts of a page that take more than a loop in the template."""

import itertools
import json
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from markupsafe import Markup

from orchestrator.diagrams.scene import Scene
from orchestrator.diagrams.svg import topology_svg
from orchestrator.domain.experiment import Phase
from orchestrator.nerlnet.dc import read_topology
from orchestrator.nerlnet.exp import read_exp
from orchestrator.protocol.record import SCORE_KINDS, GroupRecord, PhaseRecord, RunRecord
from orchestrator.results.figures import Curve, curves, shown
from orchestrator.results.report.charts import COLOURS, Chart, Line, line_chart
from orchestrator.results.report.partitions import ShownPartition, shown_partitions
from orchestrator.wording import size

_MEAN_POINTS = 150
Points = list[tuple[int, float]]


@dataclass(frozen=True)
class ShownRun:
    folder: Path
    record: RunRecord
    spec: str


@dataclass(frozen=True)
class ChartKey:
    phase: str
    figure: str
    along: Literal["iteration", "round"]

    def title(self, subject: str) -> str:
        return f"{subject}, {self.phase}, by round" if self.along == "round" else f"{subject}, {self.phase}"


def charted_curves(record: RunRecord) -> dict[ChartKey, list[Curve]]:
    """A figure is charted by iteration, and also by round where it has rounds."""
    alike: dict[tuple[str, str], list[Curve]] = defaultdict(list)
    for curve in curves(record):
        if SCORE_KINDS[curve.figure].is_charted:
            alike[curve.phase, curve.figure].append(curve)
    charts = {}
    for (phase, figure), own in alike.items():
        charts[ChartKey(phase, figure, "iteration")] = own
        if by_round := [replace(curve, points=points, rounds=[]) for curve in own if (points := curve.by_round())]:
            charts[ChartKey(phase, figure, "round")] = by_round
    return charts


def run_charts(run: ShownRun) -> list[Chart]:
    exp = next(run.folder.glob("exp_*.json"), None)
    phases = {each.name: each for each in read_exp(json.loads(exp.read_bytes())).phases} if exp else {}
    charts = []
    for key, alike in charted_curves(run.record).items():
        if key.along == "round" and all(
            _has_a_round_each_iteration(run.record, key.phase, each.name) for each in alike
        ):
            continue
        subject = SCORE_KINDS[key.figure].title
        if key.figure != "loss" or key.along == "round":
            subject += f" on {_validated_rows(phases.get(key.phase))}"
        charts.append(line_chart(key.title(subject), _lines(alike), key.along))
    return charts


def _has_a_round_each_iteration(record: RunRecord, phase: str, team: str) -> bool:
    """Its chart by round would only repeat that by iteration."""
    validations = next(each for each in record.phases if each.name == phase).validation[team]
    return all(each.round == each.iteration for each in validations)


def _lines(alike: list[Curve]) -> list[Line]:
    """Many curves are drawn faintly, behind their mean."""
    lines = []
    colours = itertools.count()
    for split, dash in (("train", ""), ("validation", " dashed")):
        named = {curve.name: curve.points for curve in alike if curve.split == split}
        if len(named) > COLOURS // 2:
            lines += [Line(f"each of {len(named)}", points, "faint") for points in named.values()]
            named = {"mean": mean_curve(list(named.values()))}
        lines += [Line(f"{name}, {split}", points, f"c{next(colours)}{dash}") for name, points in named.items()]
    return lines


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


def best_scores(phase: PhaseRecord, team: str) -> str:
    """What the weights that it kept scored in validation, if they were validated."""
    validation = phase.kept_validation(team)
    scores = validation.scores() if validation else {}
    return ", ".join(f"{SCORE_KINDS[key].title} {shown(value, key)}" for key, value in scores.items())


def mean_curve(alike: list[Points]) -> Points:
    """The mean of the points in each stretch. No stretch is shorter than the way to any curve's first point."""
    firsts = [points[0][0] for points in alike]
    last = max(points[-1][0] for points in alike)
    step = max(math.ceil(last / _MEAN_POINTS), *firsts, 1)
    stretches: dict[int, Points] = defaultdict(list)
    for x, y in itertools.chain(*alike):
        stretches[math.ceil(x / step)].append((x, y))
    return [(max(x for x, _ in own), sum(y for _, y in own) / len(own)) for _, own in sorted(stretches.items())]


def partitions(run: ShownRun) -> list[ShownPartition]:
    return shown_partitions(run.folder, [phase.name for phase in run.record.phases])


def groups_with_traffic(record: RunRecord) -> list[tuple[str, str, GroupRecord]]:
    """Each with its phase's name and its own."""
    groups = ((phase.name, name, group) for phase in record.phases for name, group in phase.groups.items())
    return [(phase, name, group) for phase, name, group in groups if group.bytes_up or group.bytes_down]


def topology(run: ShownRun) -> Markup | None:
    paths = [next(run.folder.glob(f"{prefix}_*.json"), None) for prefix in ("dc", "conn", "exp")]
    if not all(paths):
        return None
    dc, conn, exp = (json.loads(path.read_bytes()) for path in paths if path)
    cluster = read_topology(dc, conn)
    loads = {frozenset(link.between): link.bytes for link in run.record.links}
    notes = {name: f"{size(each.bytes)}, {each.batches:,} batches" for name, each in run.record.routers.items()}
    for name in cluster.entities.keys() - notes.keys():
        if carried := sum(load for ends, load in loads.items() if name in ends):
            notes[name] = size(carried)
    return Markup(topology_svg(Scene(cluster, read_exp(exp)), notes, loads))
