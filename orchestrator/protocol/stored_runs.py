"""The JSON in which the API server, the agent and the operator speak of runs. The agent imports it only for mypy."""

from typing import Literal, TypedDict


class LogEntry(TypedDict):
    """One line of a run's log. `protocol/event_log.py` reads and writes it."""

    number: int
    seconds: float
    kind: str
    fields: object


class RunStateFile(TypedDict):
    number: int  # it orders the runs of one device


class LatestRun(TypedDict):
    run: str
    running: bool


class RunListing(TypedDict):
    name: str
    number: int
    is_running: bool
    is_collected: bool
    has_state: bool


class StagedFile(TypedDict):
    name: str
    size: int
    sha256: str


class LiveNews(TypedDict):
    entries: list[LogEntry]
    age: float  # the seconds since the run's start, which go on after its end
    over: bool


class FirstReleaseReport(TypedDict):
    """What an API server of release 0.1.0, which kept no log, says of its run."""

    record: dict[str, object]
    events: list[object]  # the timeline
    notices: list[str]
    seconds: float
    over: bool
    error: str | None


class FollowReply(TypedDict, total=False):
    live: LiveNews  # from the API server. If it no longer has the run, the rest are from the disk
    files: list[str]
    entries: list[LogEntry]  # there only if the run has a log
    first_release: FirstReleaseReport


class FilePart(TypedDict):
    # Only a file's first part can say `gone`, if it was replaced, or `same`, if it has the known hash.
    status: Literal["more", "end", "gone", "same"]
    content: bytes
