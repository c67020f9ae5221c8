"""The operator's end of the runs that one device keeps."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.agent import runs, stored_runs
from orchestrator.compiler.output.files import File
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.transfer import send
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.protocol.stored_runs import FilePart, FollowReply, StagedFile


@dataclass(frozen=True)
class StoredRun:
    name: str
    number: int  # it orders the runs of one device
    is_running: bool
    is_collected: bool  # by any operator
    has_state: bool  # release 0.1.0 kept a run's record only in the API server's memory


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

    def follow(self, run: str, since: int, seconds: float) -> FollowReply:
        return self.connection.call_as(self.device, stored_runs.follow, run=run, since=since, seconds=seconds)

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
