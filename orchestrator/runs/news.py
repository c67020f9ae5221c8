"""What a follower hears of a run from the device that keeps it."""

from dataclasses import dataclass

from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.record import RunRecord
from orchestrator.protocol.record_json import part_from_json
from orchestrator.protocol.stored_runs import FirstReleaseReport
from orchestrator.runs.run_store import RunStore

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class News:
    """From the API server."""

    events: list[LoggedEvent]
    age: float  # the seconds since the run's start, which go on after its end
    is_over: bool


@dataclass(frozen=True)
class Remains:
    """From the disk: all that is left of a run that the API server no longer has."""

    events: list[LoggedEvent]
    files: list[str]
    last: LoggedEvent | None  # of the whole log


@dataclass(frozen=True)
class FirstReleaseRun:
    """Release 0.1.0 kept no events."""

    files: list[str]
    is_running: bool = False
    record: RunRecord | None = None  # if it is over, and its API server still has it


def hear(store: RunStore, run: str, since: int, *, waits: bool = True) -> News | Remains | FirstReleaseRun:
    """What has happened after the event of that number. If nothing has, it `waits` a moment for something."""
    reply = store.follow(run, since, POLL_SECONDS if waits else 0)
    if live := reply.get("live"):
        return News([LoggedEvent.from_json(entry) for entry in live["entries"]], live["age"], live["over"])
    if "entries" not in reply:
        return _first_release_run(reply["files"], reply.get("first_release"))
    logged = [LoggedEvent.from_json(entry) for entry in reply["entries"]]
    return Remains([each for each in logged if each.number > since], reply["files"], logged[-1] if logged else None)


def _first_release_run(files: list[str], report: FirstReleaseReport | None) -> FirstReleaseRun:
    if not report or not report["over"]:
        return FirstReleaseRun(files, is_running=report is not None)
    ending = {"notices": report["notices"], "seconds": report["seconds"], "timeline": report["events"]}
    outcome = {"ok": report["error"] is None, "error": report["error"]}
    return FirstReleaseRun(files, record=part_from_json(RunRecord, report["record"] | ending | outcome))
