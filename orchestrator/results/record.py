"""A run as its folder on the operator's machine has it."""

import functools
import json
import os
import secrets
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.errors import DeployError, UsageError
from orchestrator.protocol.filenames import PREDICTIONS_FOLDER
from orchestrator.protocol.record import FORMAT, EntityUsage, PhaseRecord, RunRecord, Traffic
from orchestrator.protocol.record_json import RecordJson, part_from_json, part_to_json
from orchestrator.results import frames
from orchestrator.stored_formats import require_known_format
from orchestrator.tabular import pandas

RECORD_FILE = "record.json"
JOB_FILES_FOLDER = "files"  # what a playbook's job has written, in a folder for each device


def new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class RunResult:
    folder: Path
    record: RecordJson = field(repr=False)  # as the file has it
    was_interrupted_here: bool = field(default=False, repr=False, compare=False)  # by Ctrl-C in this process

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "RunResult":
        path = Path(folder, RECORD_FILE)
        if not path.is_file():
            raise UsageError(f"{folder} is not a run: it has no {RECORD_FILE}. Name one of the folders in runs/.")
        try:
            record = json.loads(path.read_bytes())
            require_known_format(Path(folder), record["format"], FORMAT)
            result = cls(Path(folder), record)
            _ = result.typed
        except (ValueError, KeyError, TypeError):
            raise DeployError(f"{path} is damaged. Restore it, or move the folder away.", "damaged_file") from None
        return result

    @classmethod
    def of(cls, folder: Path, record: RunRecord) -> "RunResult":
        return cls(folder, {"format": FORMAT, **part_to_json(record)})

    @functools.cached_property
    def typed(self) -> RunRecord:
        return part_from_json(RunRecord, self.record)

    @property
    def ok(self) -> bool:
        return self.typed.ok

    @property
    def is_collected(self) -> bool:
        """Whether it has all that the device had. Release 0.1.0 did not say, but an ok run always has."""
        return self.typed.collected or self.ok

    @property
    def error(self) -> str | None:
        return None if self.ok else self.typed.error

    @property
    def phases(self) -> list[PhaseRecord]:
        return self.typed.phases

    @property
    def routers(self) -> dict[str, Traffic]:
        return self.typed.routers

    @property
    def entities(self) -> dict[str, EntityUsage]:
        return self.typed.entities

    @property
    def files(self) -> list[Path]:
        """Those that a playbook's job has written."""
        return sorted(path for path in (self.folder / JOB_FILES_FOLDER).rglob("*") if path.is_file())

    def phase(self, name: str) -> PhaseRecord:
        if found := next((phase for phase in self.phases if phase.name == name), None):
            return found
        raise UsageError(f"the run has no phase '{name}'. It has: {', '.join(each.name for each in self.phases)}.")

    def to_frame(self, table: str = "phases") -> Any:
        """A pandas data frame of one of the record's tables, such as phases, workers, classes or curves."""
        if table not in frames.TABLES:
            raise UsageError(f"there is no table '{table}'. Use one of {', '.join(frames.TABLES)}.")
        return pandas().DataFrame(list(frames.TABLES[table](self.typed)))

    def predictions(self, phase: str | None = None) -> Any:
        """A pandas data frame, by input row. The default is the last phase that has any."""
        phases = [self.phase(phase)] if phase else self.phases
        paths = [self.folder / PREDICTIONS_FOLDER / f"{each.name}.csv" for each in phases]
        if not (found := [path for path in paths if path.is_file()]):
            raise UsageError(f"{self.folder} has no predictions of {phase or 'any phase'}. Add a prediction phase.")
        return pandas().read_csv(found[-1], keep_default_na=False, na_values=[""])

    def to_json(self) -> RecordJson:
        return self.record | {"folder": str(self.folder)}

    def _repr_html_(self) -> str:
        from orchestrator.results.report.render import render_notebook  # slow to import

        return render_notebook(self.folder, self.record)


def runs_in(folder: Path) -> list[Path]:
    """Oldest first."""
    records = sorted(folder.glob(f"*/{RECORD_FILE}"), key=lambda path: (path.parent.name[:15], path.stat().st_mtime_ns))
    return [path.parent for path in records]
