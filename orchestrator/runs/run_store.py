"""The operator's end of the runs that one device keeps."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from orchestrator.agent import runs, stored_runs
from orchestrator.compiler.files import File
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.transfer import send
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class StoredRun:
    name: str
    number: int  # it orders the runs of one device
    is_running: bool
    is_collected: bool  # by any operator
    has_state: bool  # release 0.1.0 kept a run's record only in the API server's memory


@dataclass(frozen=True)
class Cursor:
    """How much of a run a follower has heard."""

    version: int
    phases: int
    files: int
    events: int


@dataclass(frozen=True)
class Report:
    record: dict[str, Any] | None = None  # None if it has not changed
    phase: dict[str, Any] | None = None  # the one in progress
    events: list[dict[str, Any]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    seconds: float = 0
    age: float = 0  # the seconds since its start, which go on after its end
    over: bool = False
    error: str | None = None


@dataclass(frozen=True)
class News:
    """From the API server: what has happened since a cursor."""

    version: int
    report: Report
    files: list[tuple[str, str | None]]  # in order, each with the one that it replaces


@dataclass(frozen=True)
class Remains:
    """From the disk: all that is left of a run that the API server no longer has."""

    report: Report | None
    files: list[str]
    overwritten: list[str]  # the series of checkpoints of which only the latest is kept


class RunStore:
    def __init__(self, fleet: Fleet, connection: Connection, device: str) -> None:
        """`device` may be an earlier name of the one that `connection` reaches."""
        self._fleet, self.connection, self.device = fleet, connection, device

    def reconnect(self) -> None:
        name = self.connection.device
        self.connection = self._fleet.connections[name] = self._fleet.connect(self._fleet.everyone[name])

    def runs(self) -> list[StoredRun]:
        """Oldest first."""
        return [StoredRun(**run) for run in self.connection.call_as(self.device, stored_runs.survey)]

    def stage(self, run: str, files: dict[str, File], events: Events) -> int:
        """Returns the run's number."""
        listing = [{"name": name, "size": file.size, "sha256": file.sha256} for name, file in files.items()]
        return send(self.connection, events, "run", stored_runs.stage, [*files.values()], run=run, files=listing)

    def follow(self, run: str, cursor: Cursor) -> News | Remains:
        answer = self.connection.call_as(
            self.device, stored_runs.follow, run=run, known=vars(cursor) | {"seconds": POLL_SECONDS}
        )
        if live := answer.get("live"):
            version, files = live.pop("version"), live.pop("files")
            return News(version, Report(**live), files)
        stored = answer["stored"]
        return Remains(Report(**stored["report"]) if stored["report"] else None, stored["files"], stored["overwritten"])

    def open(self, run: str, name: str, known_hash: str | None) -> Iterator[bytes] | None:
        """None if the file has `known_hash`. Raises FileNotFoundError if it is gone."""
        part = self.connection.call_as(
            self.device, stored_runs.read, run=run, name=name, offset=0, known_hash=known_hash
        )
        if part["status"] == "gone":
            raise FileNotFoundError(name)
        return None if part["status"] == "same" else self._chunks(run, name, part)

    def cancel(self, run: str) -> None:
        question = {"operation": "cancel", "run": run}
        with contextlib.suppress(DeployError):  # following it shows whether it ends
            self.connection.call_as(self.device, runs.call, entity=API_SERVER, question=question)

    def mark_collected(self, run: str) -> None:
        with contextlib.suppress(DeployError):  # at worst it is collected once more
            self.connection.call_as(self.device, stored_runs.mark_collected, run=run)

    def await_followers(self, seconds: float) -> None:
        self.connection.call_as(self.device, stored_runs.await_followers, seconds=seconds)

    def _chunks(self, run: str, name: str, part: "stored_runs.FilePart") -> Iterator[bytes]:
        offset = len(part["content"])
        yield part["content"]
        while part["status"] == "more":
            part = self.connection.call_as(
                self.device, stored_runs.read, run=run, name=name, offset=offset, known_hash=None
            )
            offset += len(part["content"])
            yield part["content"]
