"""Find the runs, and render their page."""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.protocol.filenames import RUNS_FOLDER
from orchestrator.results.record import RECORD_FILE, RunResult, runs_in
from orchestrator.results.report.first_release import as_first_release
from orchestrator.results.report.render import as_stored, render_report, without_secrets
from orchestrator.stamps import MARKUP_COMMENT, write_stamped

MAX_RUNS = 16
Run = RunResult | str | os.PathLike[str]


def write_report(runs: Sequence[Run] = (), out: str | os.PathLike[str] | None = None) -> Path:
    """A run is a result, its folder, its name, or a spec, for the latest run beside it. Several are compared."""
    found = [run if isinstance(run, RunResult) else _find(Path(run)) for run in runs or ["."]]
    if len(found) > MAX_RUNS:
        raise UsageError(f"a report compares at most {MAX_RUNS} runs, not {len(found)}. Name fewer.")
    path = Path(out or (found[0].folder / "report.html" if len(found) == 1 else "comparison.html"))
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} is no name for a page. End it in .html.")
    page = render_report([without_secrets(run.folder, run.record) for run in found])

    def is_unstamped_output(earlier: bytes) -> bool:
        return earlier == as_first_release(render_report([as_stored(run.folder, run.record) for run in found]))

    write_stamped(path, page, "`deploy report`", MARKUP_COMMENT, is_unstamped_output)
    return path


def _find(path: Path) -> RunResult:
    for folder in (path, Path(RUNS_FOLDER) / path):
        if (folder / RECORD_FILE).is_file():
            return RunResult.load(folder)
    if not path.exists():
        raise UsageError(f"there is no run {path}. Name a folder in {RUNS_FOLDER}/, or a spec for its latest run.")
    home = path.parent if path.is_file() else path
    if not (runs := runs_in(home / RUNS_FOLDER) or runs_in(home)):
        raise UsageError(f"there is no run in {home / RUNS_FOLDER}. Make one with `deploy run`, or name its folder.")
    return RunResult.load(runs[-1])
