"""A study's runs, and its rows: the runs that differ only in their seed."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.protocol.record import PhaseRecord, Validation
from orchestrator.results.record import RunResult
from orchestrator.results.redaction import redacted_record, stored_env
from orchestrator.results.study.measures import Measure, measures_of

State = Literal["complete", "failed", "stopped", "not run", "repeated"]
Settings = dict[str, object]


@dataclass(frozen=True)
class StudyRun:
    """As much of a run as a study needs, so that thousands fit in memory. Only a complete one counts."""

    seed: int | None
    state: State
    folder: Path | None = None
    error: str | None = None
    measures: dict[Measure, float] = field(default_factory=dict, repr=False)
    validations: dict[str, dict[str, list[Validation]]] = field(default_factory=dict, repr=False)  # by phase and team
    had_absences: bool = False
    has_personal: bool = False
    deltas: frozenset[float] = frozenset()  # those of its private groups

    @classmethod
    def of(cls, result: RunResult, seed: int | None) -> "StudyRun":
        record = result.typed
        if not record.ok:
            error = redacted_record(record, stored_env(result.folder)).error
            return cls(seed, "stopped" if record.interrupted else "failed", result.folder, error)
        validations = {phase.name: phase.validation for phase in record.phases if phase.validation}
        return cls(
            seed,
            "complete",
            result.folder,
            measures=measures_of(record),
            validations=validations,
            had_absences=bool(record.absent or record.left_out) or any(map(_lacked_someone, record.phases)),
            has_personal=any(phase.personal for phase in record.phases),
            deltas=frozenset(group.delta for group in record.groups.values() if group.delta is not None),
        )

    @property
    def ok(self) -> bool:
        return self.state == "complete"


@dataclass(frozen=True)
class Row:
    settings: Settings
    runs: list[StudyRun]

    @property
    def planned(self) -> int:
        return sum(run.state != "repeated" for run in self.runs)

    @property
    def counted(self) -> list[StudyRun]:
        return [run for run in self.runs if run.ok]


def _lacked_someone(phase: PhaseRecord) -> bool:
    return bool(phase.absent or phase.unscored) or any(group.missed for group in phase.groups.values())
