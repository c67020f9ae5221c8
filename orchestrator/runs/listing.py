"""A cluster's runs in brief, wherever they are: in runs/, on a device, or in progress."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.protocol.record import RunAbout, RunRecord
from orchestrator.results.record import RunResult, runs_in
from orchestrator.runs.collector import run_stores, take_inventory
from orchestrator.runs.follower import CUT_SHORT
from orchestrator.runs.jobs import job_state, uncollected_job
from orchestrator.runs.news import FirstReleaseRun, Remains, hear
from orchestrator.runs.record_fold import RecordFold, blank_record
from orchestrator.runs.run_store import RunStore, StoredRun

State = Literal["running", "complete", "stopped", "failed", "unknown"]


@dataclass(frozen=True)
class RunSummary:
    run: str
    state: State
    ok: bool | None  # None until its end is known
    collected: bool  # whether runs/ here has all of it
    folder: Path | None  # None if nothing of it is here
    seconds: float
    phase: str | None  # the latest that it reached
    scores: dict[str, float]  # of the last phase that has any
    settings: dict[str, object]
    error: str | None


@dataclass(frozen=True)
class RunList:
    runs: list[RunSummary]  # oldest first
    unreachable: dict[str, Cause] = field(default_factory=dict)  # devices that may have more

    def to_json(self) -> dict[str, object]:
        runs = [asdict(each) | {"folder": each.folder and str(each.folder)} for each in self.runs]
        return {"ok": not self.unreachable, "runs": runs, "unreachable": self.unreachable}


def list_runs(fleet: Fleet, runs: Path, events: Events) -> RunList:
    """It copies nothing, and changes nothing."""
    found = {each.run: each for each in _saved_runs(runs, fleet.target.cluster.name, events)}
    collected = {name for name, each in found.items() if each.collected}
    inventory, failures = take_inventory(run_stores(fleet))
    unreachable = fleet.unreachable | {store.device: cause for store, cause in failures.items()}
    for store, stored in inventory.items():
        for run in (each for each in stored if each.name not in collected):
            blank = RunAbout(run=run.name, cluster=fleet.target.cluster.name, target=fleet.target.name)
            try:
                record, state = _read_from_device(store, run, blank)
            except DeployError as error:
                unreachable[store.device] = error.cause
                record, state = blank_record(blank), "unknown"
            found[run.name] = _summary(record, state, runs / run.name)
    job = uncollected_job(fleet)
    if job and job.run not in collected:
        found[job.run] = _summary(blank_record(job), job_state(fleet), runs / job.run)
    # A name starts with its time, to the second. Within a second, the order above is the right one.
    return RunList(sorted(found.values(), key=lambda each: each.run[:15]), unreachable)


def _saved_runs(runs: Path, cluster: str, events: Events) -> list[RunSummary]:
    found = []
    for folder in runs_in(runs):
        try:
            result = RunResult.load(folder)
        except DeployError as error:
            events.warning(str(error))
            continue
        if result.typed.cluster == cluster:
            state = _outcome(result.typed) if result.is_collected else "unknown"
            found.append(_summary(result.typed, state, folder, is_collected=result.is_collected))
    return found


def _read_from_device(store: RunStore, run: StoredRun, blank: RunAbout) -> tuple[RunRecord, State]:
    heard = hear(store, run.name, 0, waits=False)
    if isinstance(heard, FirstReleaseRun):
        if heard.record:
            return heard.record, _outcome(heard.record)
        return blank_record(blank), "running" if heard.is_running else "unknown"
    fold = RecordFold(blank)
    for logged in heard.events:
        fold.add(logged)
    if isinstance(heard, Remains) and not fold.is_over:
        fold.end(CUT_SHORT)
    return fold.record, _outcome(fold.record) if fold.is_over else "running"


def _outcome(record: RunRecord) -> State:
    if record.ok:
        return "complete"
    return "stopped" if record.interrupted else "failed"


def _summary(record: RunRecord, state: State, folder: Path, *, is_collected: bool = False) -> RunSummary:
    reached = [entry.subject for entry in record.timeline if entry.kind == "phase"]
    scored = [phase.scores() for phase in record.phases if phase.scores()]
    return RunSummary(
        run=record.run,
        state=state,
        ok=None if state in ("running", "unknown") else state == "complete",
        collected=is_collected,
        folder=folder if folder.is_dir() else None,
        seconds=record.job.seconds if record.job else record.seconds,
        phase=reached[-1] if reached else None,
        scores=scored[-1] if scored else {},
        settings=record.settings,
        error=None if state == "running" else record.error,
    )
