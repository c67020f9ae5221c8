"""How a sweep has ended, and the tables in its folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.errors import DeployError
from orchestrator.results.study.csv_file import csv_bytes
from orchestrator.results.study.rows import Settings, State
from orchestrator.results.study.study import Study
from orchestrator.results.study.sweep_file import SweepFile, rows_of
from orchestrator.results.study.table import TableRow
from orchestrator.stamps import require_listed, write_listed
from orchestrator.tabular import Tabular
from orchestrator.wording import count

TABLE_FILE = "table.csv"
RUNS_FILE = "runs.csv"
_WRITER = "`deploy sweep`"


@dataclass(frozen=True)
class SweepRun:
    settings: Settings
    seed: int | None
    folder: Path | None  # None if it never started
    ok: bool
    state: State
    error: str | None


@dataclass(frozen=True)
class SweepResult(Tabular):
    folder: Path
    study: Study = field(repr=False)
    failure: DeployError | None  # why not every trial is complete

    @classmethod
    def write(cls, folder: Path, sweep: SweepFile, runs: Path, stop: DeployError | None) -> "SweepResult":
        """`stop` is what ended the sweep before its last trial."""
        study = Study(rows_of(sweep, runs), {})
        tables = {TABLE_FILE: csv_bytes(study.table_lines()), RUNS_FILE: csv_bytes(study.run_lines())}
        write_listed(folder, tables, _WRITER)
        failed = sum(row.planned - row.runs for row in study.table)
        if failed and not stop:
            message = f"{failed:,} of {count(len(sweep.trials), 'trial')} failed. The same command tries those again."
            stop = DeployError(message, "run_failed")
        return cls(folder, study, stop)

    def __fspath__(self) -> str:
        """It stands for its folder, as among the runs of a report."""
        return str(self.folder)

    @property
    def ok(self) -> bool:
        return self.failure is None

    @property
    def error(self) -> str | None:
        return None if self.ok else str(self.failure)

    @property
    def runs(self) -> list[SweepRun]:
        """One for each trial, by combination and then by seed."""
        return [
            SweepRun(row.settings, run.seed, run.folder, run.ok, run.state, run.error)
            for row in self.study.groups
            for run in row.runs
        ]

    @property
    def table(self) -> list[TableRow]:
        return self.study.table

    def rows(self) -> tuple[str, Sequence[Mapping[str, object]]]:
        return self.study.rows()

    def to_json(self) -> dict[str, object]:
        return {
            **(self.failure.to_json() if self.failure else {"ok": True}),
            "folder": str(self.folder),
            "csv": str(self.folder / TABLE_FILE),
            "runs": [asdict(run) | {"folder": run.folder and str(run.folder)} for run in self.runs],
            "table": self.study.table_json(),
        }


def require_own_tables(folder: Path) -> None:
    """So that a file in the way is named before the trials, and not after them."""
    require_listed(folder, [TABLE_FILE, RUNS_FILE], _WRITER)
