"""Lay a study's bands out for drawing, on the page and in a figure alike."""

from dataclasses import dataclass

from orchestrator.protocol.record import SCORE_KINDS
from orchestrator.results.study.curves import Band, Plot, Points, band_of
from orchestrator.results.study.naming import name_of
from orchestrator.results.study.rows import Row
from orchestrator.results.study.study import Study
from orchestrator.spec.plain_values import identity
from orchestrator.wording import count

MOST_LINES = 8  # in one panel: more colours cannot be told apart
_AXIS_TITLES = {"round": "Round", "iteration": "Iteration", "time": "Seconds"}
_BYTE_UNITS = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


@dataclass(frozen=True)
class Series:
    """A band in the units of its axes."""

    name: str
    shortfall: str  # such as "2 of 3 runs", unless all that were planned have this curve
    colour: int
    mean: Points
    low: Points  # one deviation below the mean. Empty for one run
    high: Points
    loose_ends: list[Points]

    @property
    def label(self) -> str:
        return f"{self.name} ({self.shortfall})" if self.shortfall else self.name


@dataclass(frozen=True)
class Panel:
    title: str  # what its series have in common
    series: list[Series]


@dataclass(frozen=True)
class Drawing:
    """All its panels have the same axes."""

    x_title: str
    y_title: str
    panels: list[Panel]
    right: float
    bottom: float
    top: float
    is_log: bool
    is_share: bool  # then it is in percent
    is_x_whole: bool
    target: float | None


def lay_out(study: Study, plot: Plot) -> Drawing:
    groups = _split(study)
    bands = {id(row): band_of(row.counted, plot) for row in study.groups}
    curves = [points for band in bands.values() for _, points in band.curves]
    right = max(points[-1][0] for points in curves)
    x_title, x_unit = _x_axis(plot, right)
    is_share = SCORE_KINDS[plot.score].is_share
    y_factor = 100 if is_share else 1
    panels = []
    for title, members in groups:
        series = [
            _series(name, _shortfall(row, bands[id(row)], plot), colour, bands[id(row)], x_unit, y_factor)
            for row, name, colour in members
        ]
        panels.append(Panel(title, series))
    target = study.target * y_factor if study.target is not None and plot.name == study.plot.name else None
    bottom, top, is_log = _y_range([each for panel in panels for each in panel.series], target, is_share)
    is_x_whole = plot.along in ("round", "iteration")
    y_title = f"{plot.subject} (%)" if is_share else plot.subject
    return Drawing(x_title, y_title, panels, right / x_unit, bottom, top, is_log, is_share, is_x_whole, target)


def _split(study: Study) -> list[tuple[str, list[tuple[Row, str, int]]]]:
    """Each panel's title, and its rows with their labels and colours.

    In a grid, one key gives the colours and the others the panels. Other rows fill one panel after another.
    """
    rows = study.groups
    values = {key: list(dict.fromkeys(identity(row.settings[key]) for row in rows)) for key in study.keys}
    fitting = [key for key in values if len(values[key]) <= MOST_LINES]
    if len(rows) > MOST_LINES and fitting:
        key = max(reversed(fitting), key=lambda each: len(values[each]))
        others = {each: short for each, short in study.keys.items() if each != key}
        panels: dict[str, list[tuple[Row, str, int]]] = {}
        for row in rows:
            member = row, name_of(row.settings, {key: study.keys[key]}), values[key].index(identity(row.settings[key]))
            panels.setdefault(name_of(row.settings, others), []).append(member)
        if 2 * len(panels) <= len(rows):
            return list(panels.items())
    parts = (rows[start : start + MOST_LINES] for start in range(0, len(rows), MOST_LINES))
    return [("", [(row, study.name(row), colour) for colour, row in enumerate(part)]) for part in parts]


def _shortfall(row: Row, band: Band, plot: Plot) -> str:
    if len(band.curves) == row.planned:
        return ""
    share = f"{len(band.curves)} of {count(row.planned, 'run')}"
    return share if len(band.curves) == len(row.counted) else f"{share}: {plot.why_missing(row.counted)}"


def _series(name: str, shortfall: str, colour: int, band: Band, x_unit: float, y_factor: float) -> Series:
    def scaled(points: Points) -> Points:
        return [(x / x_unit, y * y_factor) for x, y in points]

    return Series(
        name=name,
        shortfall=shortfall,
        colour=colour,
        mean=scaled([(each.place, each.mean) for each in band.points]),
        low=scaled([(each.place, each.mean - each.std) for each in band.points if each.std is not None]),
        high=scaled([(each.place, each.mean + each.std) for each in band.points if each.std is not None]),
        loose_ends=[scaled(points) for points in band.loose_ends()],
    )


def _x_axis(plot: Plot, right: float) -> tuple[str, float]:
    if plot.along != "bytes":
        return _AXIS_TITLES[plot.along], 1
    name, unit = next((each for each in _BYTE_UNITS if right >= each[1]), ("bytes", 1))
    return f"Exchanged ({name})", unit


def _y_range(series: list[Series], target: float | None, is_share: bool) -> tuple[float, float, bool]:
    """Also says whether the scale is logarithmic. A band is cut off where it leaves the possible values."""
    lines = [y for each in series for points in (each.mean, *each.loose_ends) for _, y in points]
    lines += [] if target is None else [target]
    edges = [y for each in series for _, y in (*each.low, *each.high)]
    is_log = not is_share and min(lines) > 0 and max(lines) > 50 * min(lines)
    bottom, top = min([*lines, *edges]), max([*lines, *edges])
    if is_log:
        bottom = max(bottom, min(lines) / 2)
    elif min(lines) >= 0:
        bottom = max(bottom, 0)
    return bottom, min(top, 100) if is_share else top, is_log
