"""The operator's end of the runs that one device keeps."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.agent import runs, stored_runs
from orchestrator.compiler.files import File
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.transfer import send
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.record import RunRecord
from orchestrator.protocol.record_json import part_from_json
from orchestrator.protocol.stored_runs import FilePart, FirstReleaseReport, StagedFile

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class StoredRun:
    name: str
    number: int  # it orders the runs of one device
    is_running: bool
    is_collected: bool  # by any operator
    has_state: bool  # release 0.1.0 kept a run's record only in the API server's memory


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


class RunStore:
    def __init__(self, fleet: Fleet, connection: Connection, device: str) -> None:
        """`device` may be an earlier name of the one that `connection` reaches."""
        self.connection = connection
        self.device = device
        self._fleet = fleet

    def reconnect(self) -> None:
        name = self.connection.device
        self.connection = self._fleet.connections[name] = self._fleet.connect(self._fleet.everyone[name])

    def runs(self) -> list[StoredRun]:
        """Oldest first."""
        return [StoredRun(**run) for run in self.connection.call_as(self.device, stored_runs.survey)]

    def stage(self, run: str, files: dict[str, File], events: Events) -> int:
        """Returns the run's number."""
        listing: list[StagedFile] = [
            {"name": name, "size": file.size, "sha256": file.sha256} for name, file in files.items()
        ]
        return send(self.connection, events, "run", stored_runs.stage, [*files.values()], run=run, files=listing)

    def follow(self, run: str, since: int, *, waits: bool = True) -> News | Remains | FirstReleaseRun:
        """What has happened after the event of that number. If nothing has, it `waits` a moment for something."""
        seconds = POLL_SECONDS if waits else 0
        reply = self.connection.call_as(self.device, stored_runs.follow, run=run, since=since, seconds=seconds)
        if live := reply.get("live"):
            return News([LoggedEvent.from_json(entry) for entry in live["entries"]], live["age"], live["over"])
        if "entries" not in reply:
            return _first_release_run(reply["files"], reply.get("first_release"))
        logged = [LoggedEvent.from_json(entry) for entry in reply["entries"]]
        return Remains([each for each in logged if each.number > since], reply["files"], logged[-1] if logged else None)

    def read_from(self, run: str, name: str, offset: int) -> Iterator[bytes]:
        """The rest of a file that only grows."""
        while True:
            part = self.connection.call_as(self.device, stored_runs.read_from, run=run, name=name, offset=offset)
            if part["content"]:
                yield part["content"]
            if part["status"] != "more":
                return
            offset += len(part["content"])

    def open(self, run: str, name: str, known_hash: str | None) -> Iterator[bytes] | None:
        """None if the file has `known_hash`. Raises FileNotFoundError if it is gone."""
        part = self.connection.call_as(
            self.device, stored_runs.read, run=run, name=name, offset=0, known_hash=known_hash
        )
        if part["status"] == "gone":
            raise FileNotFoundError(name)
        return None if part["status"] == "same" else self._chunks(run, name, part)

    def cancel(self, run: str) -> None:
        question: dict[str, object] = {"operation": "cancel", "run": run}
        with contextlib.suppress(DeployError):  # following it shows whether it ends
            self.connection.call_as(self.device, runs.call, entity=API_SERVER, question=question)

    def mark_collected(self, run: str) -> None:
        with contextlib.suppress(DeployError):  # at worst it is collected once more
            self.connection.call_as(self.device, stored_runs.mark_collected, run=run)

    def await_followers(self, seconds: float) -> None:
        self.connection.call_as(self.device, stored_runs.await_followers, seconds=seconds)

    def _chunks(self, run: str, name: str, part: FilePart) -> Iterator[bytes]:
        offset = len(part["content"])
        yield part["content"]
        while part["status"] == "more":
            part = self.connection.call_as(
                self.device, stored_runs.read, run=run, name=name, offset=offset, known_hash=None
            )
            offset += len(part["content"])
            yield part["content"]


def _first_release_run(files: list[str], report: FirstReleaseReport | None) -> FirstReleaseRun:
    if not report or not report["over"]:
        return FirstReleaseRun(files, is_running=report is not None)
    ending = {"notices": report["notices"], "seconds": report["seconds"], "timeline": report["events"]}
    outcome = {"ok": report["error"] is None, "error": report["error"]}
    return FirstReleaseRun(files, record=part_from_json(RunRecord, report["record"] | ending | outcome))
