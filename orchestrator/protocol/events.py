"""What happens in a run, in order. The main server reports it, but for the three that say the API server adds them."""

from dataclasses import dataclass

from orchestrator.protocol.message import Message
from orchestrator.protocol.record import LinkTraffic, PhaseProgress, PhaseRecord, RunAbout, Traffic
from orchestrator.protocol.run_request import Earlier


class Event(Message):
    pass


@dataclass(frozen=True)
class RunStarted(Event):
    """The API server adds it."""

    about: RunAbout
    files: list[str]  # what the run's folder starts with
    earlier: Earlier | None = None


@dataclass(frozen=True)
class PhaseStarted(Event):
    name: str


@dataclass(frozen=True)
class PhaseProgressed(Event):
    progress: PhaseProgress
    dropped: dict[str, int]  # the updates of each straggler that were left out so far


@dataclass(frozen=True)
class PhaseEnded(Event):
    """Whether it is complete or has failed. The traffic is that of the whole run so far."""

    record: PhaseRecord
    routers: dict[str, Traffic]
    links: list[LinkTraffic]


@dataclass(frozen=True)
class RoundsPaid(Event):
    """A private group has made at most so many in the phase. The API server answers with a receipt."""

    group: str
    phase: str
    rounds: int


@dataclass(frozen=True)
class Noticed(Event):
    text: str


@dataclass(frozen=True)
class FileStored(Event):
    """The payload is the file."""

    name: str
    replaces: str | None = None


@dataclass(frozen=True)
class FileAppended(Event):
    """The payload goes at the end of the file, which it starts if there is none."""

    name: str


@dataclass(frozen=True)
class FilesWithdrawn(Event):
    """The files stored so far in this folder are from an attempt that does not count."""

    folder: str


@dataclass(frozen=True)
class UpdatesDropped(Event):
    """The API server adds it when a straggler's count in `PhaseProgressed` has grown."""

    worker: str
    count: int


@dataclass(frozen=True)
class CancelRequested(Event):
    """The API server adds it."""


@dataclass(frozen=True)
class RunEnded(Event):
    error: str | None = None
