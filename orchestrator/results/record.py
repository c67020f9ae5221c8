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
from orchestrator.results import frames
from orchestrator.results.figures import render_page
from orchestrator.results.typed import PhaseResult, Traffic, Usage
from orchestrator.stored_formats import require_known_format
from orchestrator.tabular import pandas

FORMAT = 1
RECORD_FILE = "record.json"


def new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class RunResult:
    folder: Path
    record: dict[str, Any] = field(repr=False)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "RunResult":
        path = Path(folder, RECORD_FILE)
        if not path.is_file():
            raise UsageError(f"{folder} is not a run: it has no {RECORD_FILE}. Name one of the folders in runs/.")
        try:
            record = json.loads(path.read_bytes())
            require_known_format(Path(folder), record["format"], FORMAT)
            _ = record["phases"]
        except (ValueError, KeyError, TypeError):
            raise DeployError(f"{path} is damaged. Restore it, or move the folder away.", "damaged_file") from None
        return cls(Path(folder), record)

    @property
    def ok(self) -> bool:
        return bool(self.record["ok"])

    @property
    def error(self) -> str | None:
        return None if self.ok else str(self.record["error"])

    @functools.cached_property
    def phases(self) -> list[PhaseResult]:
        return [PhaseResult.model_validate(phase) for phase in self.record["phases"]]

    @functools.cached_property
    def routers(self) -> dict[str, Traffic]:
        return {name: Traffic(**each) for name, each in self.record["routers"].items()}

    @functools.cached_property
    def entities(self) -> dict[str, Usage]:
        return {name: Usage(**each) for name, each in self.record.get("entities", {}).items()}

    def phase(self, name: str) -> PhaseResult:
        if found := next((phase for phase in self.phases if phase.name == name), None):
            return found
        raise UsageError(f"the run has no phase '{name}'. It has: {', '.join(each.name for each in self.phases)}.")

    def to_frame(self, table: str = "phases") -> Any:
        """A pandas data frame of phases, workers, sources, classes, curves, counters, routers, links, entities or the
        timeline."""
        if table not in frames.TABLES:
            raise UsageError(f"there is no table '{table}'. Use one of {', '.join(frames.TABLES)}.")
        return pandas().DataFrame(list(frames.TABLES[table](self.record)))

    def predictions(self, phase: str | None = None) -> Any:
        """A pandas data frame, by input row. The default is the last phase that has any."""
        paths = [
            self.folder / PREDICTIONS_FOLDER / f"{each.name}.csv"
            for each in ([self.phase(phase)] if phase else self.phases)
        ]
        if not (found := [path for path in paths if path.is_file()]):
            raise UsageError(f"{self.folder} has no predictions of {phase or 'any phase'}. Add a prediction phase.")
        return pandas().read_csv(found[-1], keep_default_na=False, na_values=[""])

    def to_json(self) -> dict[str, Any]:
        return self.record | {"folder": str(self.folder)}

    def _repr_html_(self) -> str:
        from orchestrator.results.redaction import redacted_run
        from orchestrator.results.report import sections

        return render_page("notebook.html.j2", run=redacted_run(self), sections=sections).decode()


def runs_in(folder: Path) -> list[Path]:
    """Oldest first."""
    records = sorted(folder.glob(f"*/{RECORD_FILE}"), key=lambda path: (path.parent.name[:15], path.stat().st_mtime_ns))
    return [path.parent for path in records]
