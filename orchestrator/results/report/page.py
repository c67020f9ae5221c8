"""Write what `deploy report` was asked for. The page of one run imports nothing that only a study needs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from orchestrator.errors import UsageError
from orchestrator.results.record import RunResult
from orchestrator.results.report.first_release import as_first_release
from orchestrator.results.report.render import as_stored, render_report, without_secrets
from orchestrator.results.study.finding import Found, Run, find
from orchestrator.stamps import MARKUP_COMMENT, write_listed, write_stamped

if TYPE_CHECKING:
    from orchestrator.results.study.choices import Choices
    from orchestrator.results.study.study import Study

RUNS_ONE_BY_ONE = 16  # more are only summed up by their settings
_WRITER = "`deploy report`"
_PAGES = ("html", "htm")
_FIGURES = ("pdf", "svg", "png")


@dataclass(frozen=True)
class Report:
    file: Path
    study: "Study | None" = None  # unless it shows its runs one by one
    points_file: Path | None = None  # with the numbers behind a figure


def write_report(
    runs: Sequence[Run] | Run = (), out: str | os.PathLike[str] | None = None, **choices: Unpack["Choices"]
) -> Path:
    """A run is a result, its folder, its name, or a spec, for the latest run beside it. A sweep stands for its runs.

    The ending of `out` says what is written: .html for a page, .pdf, .svg or .png for a figure, .csv for the table.
    """
    return make_report(runs, Path(out) if out else None, choices).file


def make_report(runs: Sequence[Run] | Run, out: Path | None, choices: "Choices") -> Report:
    kind = out.suffix.lower().removeprefix(".") if out else "html"
    if kind not in (*_PAGES, *_FIGURES, "csv"):
        raise UsageError(
            f"{out} is no name for a report. End it in .html for a page, in .pdf, .svg or .png for a figure, or in "
            ".csv for the table."
        )
    found = find(runs)
    path = out or _default_page(found)
    is_plain_page = kind in _PAGES and not found.sweeps and all(value is None for value in choices.values())
    if is_plain_page and found.only_run:
        return _write_one_by_one(found.results, [""], path)
    from orchestrator.results.study.gathering import gather
    from orchestrator.results.study.grouping import run_names

    study = gather(found, choices)
    has_seeds = any(len(row.counted) > 1 for row in study.groups)
    if is_plain_page and len(found.results) <= RUNS_ONE_BY_ONE and not has_seeds:
        return _write_one_by_one(found.results, run_names(found.results), path)
    return _write_study(study, path, kind)


def _default_page(found: Found) -> Path:
    folder = found.only_run.folder if found.only_run else found.only_sweep
    return folder / "report.html" if folder else Path("comparison.html")


def _write_one_by_one(results: list[RunResult], names: list[str], path: Path) -> Report:
    page = render_report([without_secrets(run.folder, run.record) for run in results], names)

    def is_unstamped_output(earlier: bytes) -> bool:
        unnamed = render_report([as_stored(run.folder, run.record) for run in results], [""] * len(results))
        return earlier == as_first_release(unnamed)

    write_stamped(path, page, _WRITER, MARKUP_COMMENT, is_unstamped_output)
    return Report(path)


def _write_study(study: "Study", path: Path, kind: str) -> Report:
    from orchestrator.results.report.study_page import render_study
    from orchestrator.results.study.csv_file import csv_bytes
    from orchestrator.results.study.figure import figure_bytes

    if kind in _PAGES:
        write_stamped(path, render_study(study), _WRITER, MARKUP_COMMENT)
        return Report(path, study)
    if kind == "csv":
        write_listed(path.parent, {path.name: csv_bytes(study.table_lines())}, _WRITER)
        return Report(path, study)
    points = path.with_suffix(".points.csv")
    files = {path.name: figure_bytes(study, kind), points.name: csv_bytes(study.point_lines())}
    write_listed(path.parent, files, _WRITER)
    return Report(path, study, points)
