"""`sweep.json`: the trials that a sweep is to run, and the runs that were started for them.

A run is noted before it starts, and only its own record says how it ended. So whenever the sweep's process is killed,
the next one knows each run.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.errors import DeployError
from orchestrator.protocol.record_json import part_from_json, part_to_json
from orchestrator.results.record import RECORD_FILE, RunResult
from orchestrator.results.study.finding import SWEEP_FILE
from orchestrator.results.study.rows import Row, Settings, StudyRun
from orchestrator.spec.plain_values import identity
from orchestrator.storage import json_bytes, write_whole
from orchestrator.stored_formats import require_known_format

FORMAT = 1


@dataclass(frozen=True)
class Trial:
    settings: Settings  # as a record has them, so with the values of `env` hidden
    seed: int
    recipe: str  # what its run's record must have
    fingerprint: str  # a hash of the recipe, the settings, the whole spec and the target


@dataclass
class SweepFile:
    cluster: str
    runs_folder: str  # from the sweep's own
    trials: list[Trial]
    # Both go by fingerprint. They keep the runs of earlier trials too, which count again if a change is undone.
    runs: dict[str, str] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)  # why a trial did not start

    @classmethod
    def load(cls, folder: Path) -> "SweepFile":
        path = folder / SWEEP_FILE
        try:
            content = json.loads(path.read_bytes())
            require_known_format(path, content["format"], FORMAT)
            return part_from_json(cls, content)
        except (ValueError, KeyError, TypeError):
            raise DeployError(f"{path} is damaged. Restore it, or move its folder away.", "damaged_file") from None

    def save(self, folder: Path) -> None:
        write_whole(folder / SWEEP_FILE, [json_bytes({"format": FORMAT, **part_to_json(self)})], is_durable=True)


def result_of(trial: Trial, sweep: SweepFile, runs: Path) -> RunResult | None:
    """None unless it has a run that was made from just what the trial says."""
    name = sweep.runs.get(trial.fingerprint)
    if not name or not (runs / name / RECORD_FILE).is_file():
        return None
    result = RunResult.load(runs / name)
    return result if not result.ok or result.typed.recipe == trial.recipe else None


def rows_of(sweep: SweepFile, runs: Path) -> list[Row]:
    """One for each combination, with a run for each of its trials."""
    rows: dict[str, Row] = {}
    for trial in sweep.trials:
        row = rows.setdefault(identity(trial.settings), Row(trial.settings, []))
        error = sweep.errors.get(trial.fingerprint)
        if result := result_of(trial, sweep, runs):
            row.runs.append(StudyRun.of(result, trial.seed))
        else:
            row.runs.append(StudyRun(trial.seed, "failed" if error else "not run", error=error))
    return list(rows.values())
