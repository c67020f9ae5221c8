"""A row's runs, summed up over their seeds."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.protocol.record import SCORE_KINDS
from orchestrator.results.study.curves import UNITS, Plot
from orchestrator.results.study.measures import Measure
from orchestrator.results.study.rows import Row, Settings, StudyRun


@dataclass(frozen=True)
class OverSeeds:
    mean: float
    std: float | None  # the sample deviation, so None for one run
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "OverSeeds":
        return cls(float(statistics.mean(values)), statistics.stdev(values) if len(values) > 1 else None, len(values))


@dataclass(frozen=True)
class ToTarget:
    """How far a row's runs had to go for a target score."""

    unit: str  # rounds, iterations, seconds or bytes
    reached: list[float]  # for each run that reached it, where it first did
    missed: list[float]  # for each run that did not, where it ended
    # The mean of only those that reached it would flatter the row, so both are None unless all did.
    mean: float | None
    std: float | None
    median: float | None  # None if it depends on how much further the others would have had to go


@dataclass(frozen=True)
class TableRow:
    settings: Settings
    runs: int  # the complete ones, which count
    planned: int
    seeds: list[int | None]  # of the runs that count
    scores: dict[str, OverSeeds]
    target: ToTarget | None = None


def table_row(row: Row, measures: Sequence[Measure], goal: tuple[Plot, float] | None) -> TableRow:
    runs = row.counted
    values = {each.key: [run.measures[each] for run in runs if each in run.measures] for each in measures}
    return TableRow(
        settings=row.settings,
        runs=len(runs),
        planned=row.planned,
        seeds=[run.seed for run in runs],
        scores={key: OverSeeds.of(found) for key, found in values.items() if found},
        target=_to_target(runs, *goal) if goal else None,
    )


def first_to_reach(run: StudyRun, plot: Plot, target: float) -> float | None:
    is_higher_better = SCORE_KINDS[plot.score].better == "higher"
    for place, value in plot.points(run):
        if value >= target if is_higher_better else value <= target:
            return place
    return None


def _to_target(runs: Sequence[StudyRun], plot: Plot, target: float) -> ToTarget | None:
    reached, missed = [], []
    for run in runs:
        if (place := first_to_reach(run, plot, target)) is not None:
            reached.append(place)
        elif points := plot.points(run):
            missed.append(points[-1][0])
    if not reached and not missed:
        return None
    mean = std = median = None
    if not missed:
        over_seeds = OverSeeds.of(reached)
        mean, std = over_seeds.mean, over_seeds.std
    middle = (len(reached) + len(missed)) // 2
    if middle < len(reached) and all(end >= sorted(reached)[middle] for end in missed):
        median = float(statistics.median([*reached, *missed]))
    return ToTarget(UNITS[plot.along], reached, missed, mean, std, median)
