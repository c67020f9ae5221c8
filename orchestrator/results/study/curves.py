"""A run's validations as a curve, and the mean of several curves with their deviation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from orchestrator.protocol.record import SCORE_KINDS, Validation
from orchestrator.results.study.rows import StudyRun

Along = Literal["round", "iteration", "time", "bytes"]
UNITS: dict[Along, str] = {"round": "rounds", "iteration": "iterations", "time": "seconds", "bytes": "bytes"}
Points = list[tuple[float, float]]
_BAND_POINTS = 200  # or as many as the longest curve has


@dataclass(frozen=True)
class Plot:
    """Which curve of each run."""

    phase: str
    team: str | None  # it is needed only for a run with several teams in the phase
    score: str
    along: Along
    on_own_rows: bool = False  # for the mean of the participants' scores, each on held-out rows of its own

    @property
    def name(self) -> str:
        """As `--score` takes it."""
        return f"own_rows.{self.score}.mean" if self.on_own_rows else self.score

    @property
    def subject(self) -> str:
        title = SCORE_KINDS[self.score].title
        word = title if title.isupper() else title.lower()
        return f"Mean {word} on own rows" if self.on_own_rows else f"Validation {word}"

    def points(self, run: StudyRun) -> Points:
        """In order. Of several validations at one place, the last counts."""
        found: dict[float, float] = {}
        for validation, value in self._scored(run):
            if (place := _place(validation, self.along)) is not None:
                found[place] = value
        # A team that has no rounds, or counts no bytes, would have its last score at the very start.
        return sorted(found.items()) if any(found) else []

    def why_missing(self, runs: Sequence[StudyRun]) -> str:
        """Why some of these runs lack the curve. Empty if none does."""
        return "; ".join(dict.fromkeys(self._why_missing(run) for run in runs if not self.points(run)))

    def _why_missing(self, run: StudyRun) -> str:
        if not (validations := self._validations(run)):
            return f"no validation of {self.team} in {self.phase}" if self.team else f"no validation in {self.phase}"
        if self.on_own_rows and not any(each.own_rows for each in validations):
            return "no participant_holdout"
        if not self._scored(run):
            return f"no finite {self.score}"
        if self.along == "time" and run.deltas:
            return "privacy withholds the times"
        return f"no {UNITS[self.along]} were counted"

    def _validations(self, run: StudyRun) -> list[Validation]:
        teams = run.validations.get(self.phase, {})
        return next(iter(teams.values())) if len(teams) == 1 else teams.get(self.team or "", [])

    def _scored(self, run: StudyRun) -> list[tuple[Validation, float]]:
        values = ((each, self._value(each)) for each in self._validations(run))
        return [(each, value) for each, value in values if value is not None and math.isfinite(value)]

    def _value(self, validation: Validation) -> float | None:
        if not self.on_own_rows:
            value: float | None = getattr(validation, self.score)
            return value
        spread = validation.own_rows.scores.get(self.score) if validation.own_rows else None
        return spread.mean if spread else None


@dataclass(frozen=True)
class BandPoint:
    place: float
    mean: float
    std: float | None  # the sample deviation, so None for one run
    interpolated: int  # how many of the runs were not validated at just this place


@dataclass(frozen=True)
class Band:
    """It spans only the stretch that all its runs cover. Beyond that, the mean would be of the survivors alone."""

    points: list[BandPoint]
    curves: list[tuple[int | None, Points]]  # each run's, with its seed

    def loose_ends(self) -> list[Points]:
        """What each run has before the band and after it, joined to the band's edge."""
        if not self.points:
            return [points for _, points in self.curves]
        first, last = self.points[0].place, self.points[-1].place
        ends = []
        for _, points in self.curves:
            if before := [point for point in points if point[0] < first]:
                ends.append([*before, (first, _values_at([first], points)[0])])
            if after := [point for point in points if point[0] > last]:
                ends.append([(last, _values_at([last], points)[0]), *after])
        return ends


def band_of(runs: Sequence[StudyRun], plot: Plot) -> Band:
    """Between two of its validations, a run's score is taken to lie on the straight line."""
    import numpy as np  # slow to import

    curves = [(run.seed, points) for run in runs if (points := plot.points(run))]
    if not curves:
        return Band([], [])
    first = max(points[0][0] for _, points in curves)
    last = min(points[-1][0] for _, points in curves)
    validated = [{place for place, _ in points} for _, points in curves]
    places = sorted({place for own in validated for place in own if first <= place <= last})
    places = [places[index] for index in evenly(len(places), max(_BAND_POINTS, *map(len, validated)))]
    values = np.array([_values_at(places, points) for _, points in curves])
    means = values.mean(axis=0).tolist()
    deviations = values.std(axis=0, ddof=1).tolist() if len(curves) > 1 else [None] * len(places)
    return Band(
        [
            BandPoint(place, mean, deviation, sum(place not in own for own in validated))
            for place, mean, deviation in zip(places, means, deviations, strict=True)
        ],
        curves,
    )


def evenly(count: int, most: int) -> Sequence[int]:
    """At most so many indices, with the first and the last."""
    return range(count) if count <= most else [step * (count - 1) // (most - 1) for step in range(most)]


def _values_at(places: Sequence[float], points: Points) -> list[float]:
    import numpy as np

    known = np.array(points)
    return [float(value) for value in np.interp(places, known[:, 0], known[:, 1])]


def _place(validation: Validation, along: Along) -> float | None:
    if along == "time":
        return validation.seconds
    if along == "bytes":
        return validation.bytes
    return validation.round if along == "round" else validation.iteration
