"""Find the runs and the sweeps that a report was given."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.protocol.filenames import RUNS_FOLDER
from orchestrator.results.record import RECORD_FILE, RunResult, runs_in

SWEEP_FILE = "sweep.json"
SWEEPS_FOLDER = "sweeps"
Run = RunResult | str | os.PathLike[str]


@dataclass(frozen=True)
class Found:
    results: list[RunResult]
    sweeps: list[Path]

    @property
    def only_run(self) -> RunResult | None:
        return self.results[0] if len(self.results) == 1 and not self.sweeps else None

    @property
    def only_sweep(self) -> Path | None:
        return self.sweeps[0] if len(self.sweeps) == 1 and not self.results else None


def find(runs: Sequence[Run] | Run) -> Found:
    """Each is a result, a folder, a name, or a spec, for the latest run beside it."""
    several = [runs] if isinstance(runs, RunResult | str | os.PathLike) else runs
    found = [each if isinstance(each, RunResult) else _find(Path(each)) for each in several or ["."]]
    return Found(
        [each for each in found if isinstance(each, RunResult)], [each for each in found if isinstance(each, Path)]
    )


def _find(path: Path) -> RunResult | Path:
    for folder in (path, Path(RUNS_FOLDER) / path):
        if (folder / RECORD_FILE).is_file():
            return RunResult.load(folder)
    is_sweeps_file = path.is_file() and (path.name == SWEEP_FILE or path.suffix == ".csv")
    for folder in (path.parent if is_sweeps_file else path, Path(SWEEPS_FOLDER) / path):
        if (folder / SWEEP_FILE).is_file():
            return folder
    if not path.exists():
        places = f"{RUNS_FOLDER}/ or {SWEEPS_FOLDER}/"
        raise UsageError(f"there is no run {path}. Name a folder in {places}, or a spec for its latest run.")
    home = path.parent if path.is_file() else path
    if not (runs := runs_in(home / RUNS_FOLDER) or runs_in(home)):
        raise UsageError(f"there is no run in {home / RUNS_FOLDER}. Make one with `deploy run`, or name its folder.")
    return RunResult.load(runs[-1])
