"""Runs in rows, with the table and the curves that sum each row up."""

import collections
import functools
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from orchestrator.errors import UsageError
from orchestrator.results.study.choices import NO_CURVES, Choices, choose_plots, require_reachable, rows_where
from orchestrator.results.study.curves import UNITS, Plot, band_of
from orchestrator.results.study.measures import Measure
from orchestrator.results.study.naming import name_of, short_keys, varied_keys
from orchestrator.results.study.rows import Row, Settings
from orchestrator.results.study.table import TableRow, first_to_reach, table_row
from orchestrator.spec.plain_values import value_text
from orchestrator.tabular import Tabular
from orchestrator.wording import count

Line = dict[str, object]  # of a CSV file or a data frame
_LEFT_OUT = {
    "failed": "failed",
    "stopped": "stopped before the end",
    "not run": "not run yet, or gone from runs/",
    "repeated": "with the same settings and seed as a later one that is complete",
}


class Study(Tabular):
    def __init__(self, rows: list[Row], choices: Choices) -> None:
        if unknown := choices.keys() - Choices.__annotations__.keys():
            raise UsageError(f"there is no option '{min(unknown)}'. Use any of {', '.join(Choices.__annotations__)}.")
        self.groups = rows_where(rows, choices.get("where"))
        self.keys = short_keys(varied_keys([row.settings for row in self.groups]))  # each with its short form
        self.target = choices.get("target")
        self._choices = choices
        self._counted = [run for row in self.groups for run in row.counted]
        if any(value is not None for value in choices.values()) and self.plots and self.target is not None:
            require_reachable(self.plot, self.target)

    @functools.cached_property
    def plots(self) -> list[Plot]:
        return choose_plots(self._counted, self._choices)

    @property
    def plot(self) -> Plot:
        """That of the figure and of the target."""
        if not self.plots:
            raise UsageError(NO_CURVES)
        return self.plots[0]

    @functools.cached_property
    def measures(self) -> list[Measure]:
        found = dict.fromkeys(measure for run in self._counted for measure in run.measures)
        return sorted(found, key=lambda measure: measure.key == "seconds")

    @functools.cached_property
    def table(self) -> list[TableRow]:
        goal = None if self.target is None else (self.plot, self.target)
        return [table_row(row, self.measures, goal) for row in self.groups]

    def name(self, row: Row | TableRow) -> str:
        return name_of(row.settings, self.keys) or "all runs"

    def notes(self) -> list[str]:
        """What a reader of the numbers has to know."""
        states = collections.Counter[str](run.state for row in self.groups for run in row.runs)
        notes = [f"Left out: {count(states[state], 'run')} {why}." for state, why in _LEFT_OUT.items() if states[state]]
        if lacking := sum(run.had_absences for run in self._counted):
            notes.append(f"Counted, though members were away or missed rounds: {count(lacking, 'run')}.")
        if self.target is not None and (without := [run for run in self._counted if not self.plot.points(run)]):
            notes.append(
                f"Not held against the target: {count(len(without), 'run')} ({self.plot.why_missing(without)})."
            )
        if any(run.has_personal for run in self._counted):
            notes.append(
                "With personal tensors, a score on common rows is an average participant's, and of no one model."
            )
        if deltas := {delta for run in self._counted for delta in run.deltas}:
            at = f"delta {min(deltas):g}" if len(deltas) == 1 else "its group's own delta"
            notes.append(f"Epsilon is that of one run, at {at}. Each further run on the same data spends more privacy.")
        return notes

    def table_json(self) -> list[dict[str, object]]:
        return [asdict(row) for row in self.table]

    def rows(self) -> tuple[str, Sequence[Mapping[str, object]]]:
        return "Mean and sample deviation over seeds", self.table_lines()

    def table_lines(self) -> list[Line]:
        lines = []
        for row in self.table:
            line = _setting_cells(row.settings) | {"runs": row.runs, "planned": row.planned}
            for measure in self.measures:
                figures = asdict(row.scores[measure.key]) if measure.key in row.scores else {"n": 0}
                line |= {f"{measure.key}.{name}": figures.get(name) for name in ("mean", "std", "n")}
            if self.target is not None:
                found = row.target
                figures = asdict(found) | {"reached": len(found.reached), "missed": len(found.missed)} if found else {}
                names = "reached", "missed", "mean", "std", "median"
                line |= {f"{self._target_column}.{name}": figures.get(name) for name in names}
            lines.append(line)
        return lines

    def run_lines(self) -> list[Line]:
        lines = []
        for row in self.groups:
            for run in row.runs:
                line = _setting_cells(row.settings)
                line |= {"seed": run.seed, "run": run.folder.name if run.folder else None, "state": run.state}
                line |= {measure.key: run.measures.get(measure) for measure in self.measures}
                if self.target is not None:
                    line[self._target_column] = first_to_reach(run, self.plot, self.target)
                lines.append(line)
        return lines

    def point_lines(self) -> list[Line]:
        """The numbers behind the figure: for each row its band, and then each run's own validations."""
        plot = self.plot
        place, score = UNITS[plot.along], plot.name
        lines: list[Line] = []
        for row in self.groups:
            band, cells = band_of(row.counted, plot), _setting_cells(row.settings)
            for point in band.points:
                figures = {"std": point.std, "n": len(band.curves), "interpolated": point.interpolated}
                lines.append({**cells, "curve": "mean", "seed": None, place: point.place, score: point.mean, **figures})
            for seed, points in band.curves:
                lines += [{**cells, "curve": "run", "seed": seed, place: x, score: y} for x, y in points]
        return lines

    @property
    def _target_column(self) -> str:
        return f"{UNITS[self.plot.along]}_to_target"


def _setting_cells(settings: Settings) -> Line:
    return {key: value if type(value) in (int, float) else value_text(value) for key, value in settings.items()}
