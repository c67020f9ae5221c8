"""The values that pass between the operator and a device's agent. The calls themselves are the agent's functions.

The agent imports this only for type checking. All of it travels as JSON, so a tuple arrives as a list.

An *entity* is a process that a device runs for the cluster. Its *unit* says how to run it.
"""

from typing import Literal, TypedDict

from orchestrator.protocol.facts import Facts

EntityState = Literal[
    "starting", "waiting", "ready", "unresponsive", "restarting", "dead", "running", "finished", "failed"
]
Link = tuple[str, str, int]  # a router's name, address and port
LogCursor = tuple[str, int]  # how a log file starts, and how much of it has been read


class _Secretive(TypedDict, total=False):
    masked: dict[str, str]  # what stands in its output for each form of a secret


class Command(_Secretive):
    command: list[str]
    env: dict[str, str]
    environments: list[str]  # the folders of packages that it can import, by name


class _FilledInByTheAgent(TypedDict, total=False):
    release: str | None  # the one that it runs from
    token: str  # marks every process that this start of the entity leads to


class UnitRecord(Command, _FilledInByTheAgent):
    name: str
    kind: str
    ipv4: str
    bind: str
    port: int | None
    ready: str  # how to tell that it is ready
    links: list[Link]
    configuration: dict[str, str]  # a hash of each part


class _Load(TypedDict, total=False):
    """Only in a sample."""

    cpu_seconds: float
    memory: int | None
    cpu: float  # in cores. The operator works it out from two samples.


class UnreadyWorker(TypedDict):
    state: EntityState
    detail: str


class EntityReport(_Load):
    name: str
    kind: str
    ipv4: str
    port: int | None
    configuration: dict[str, str]
    token: str
    state: EntityState
    detail: str
    pid: int | None
    runs_on: str | None  # the name of another machine, which shares the home and has its processes
    restarts: int
    unready_workers: dict[str, UnreadyWorker]  # if there are any, they are all that keeps it from being ready


class UnreadyEntity(TypedDict):
    name: str
    detail: str
    crashed: bool  # if so, waiting longer will not help
    unready_workers: dict[str, UnreadyWorker]  # as in its report
    log: list[str]


class AttachedFile(TypedDict):
    name: str
    size: int
    sha256: str


class ReleaseFile(TypedDict):
    name: str
    size: int | None  # None if it is not attached, because the current release has it
    sha256: str
    version: str
    executable: bool


class ReleaseReport(TypedDict):
    files: dict[str, str]  # the version of each file that is still as it was pushed
    damaged: list[str]  # the others
    authority: str | None
    expires: float | None


class LockRequest(TypedDict):
    holder: str
    seconds: float  # how long to wait for it
    lease_seconds: int  # how long to keep it for an operator who has gone silent


class DeviceReport(TypedDict):
    held_by: str | None
    facts: Facts
    deployment: int | None
    up_since: int | None
    party: list[str]
    service: str | None
    release: ReleaseReport | None
    environments: list[str]
    entities: list[EntityReport]
    siblings: dict[str, list[str]]


class _ClusterEntities(TypedDict, total=False):
    entities: list[str]  # those of the whole cluster. Only a previous deployment has them.


class Deployment(_ClusterEntities):
    """All that it takes to make a device run what it ran."""

    release: str | None
    units: dict[str, UnitRecord]
    step: Command | None  # the playbook's last step


class DeploymentHistory(TypedDict):
    current: Deployment
    previous: Deployment | None
    damaged: list[str]  # the previous one's files that were edited or removed


class DeploymentScope(TypedDict, total=False):
    party: list[str]  # the devices that the deployment changed
    entities: list[str]  # those of the whole cluster. With --only they are not known.


class PortProblem(TypedDict):
    what: str
    fix: str


class HomeFailure(TypedDict):
    ability: str  # what was tried, such as "symlinks"
    path: str
    error: str  # the system's name for it, such as EROFS
    text: str


class HomeTrial(TypedDict):
    home: str
    failures: list[HomeFailure]


class LogTail(TypedDict):
    lines: list[str]
    cursor: LogCursor | None


class JobProgress(LogTail):
    state: EntityState | Literal["stopped"]
    detail: str


class MeasuredUsage(TypedDict):
    cpu_seconds: float
    peak_memory: int
    restarts: int
    age: float  # the seconds since its process started


class OomKillReport(TypedDict):
    entity: str
    seconds: float  # into the run
    outcome: str


class UsageReport(TypedDict):
    entities: dict[str, MeasuredUsage]
    oom_kills: list[OomKillReport]


class ReaderReply(TypedDict, total=False):
    """From the program that reads a source's own data: an answer, or a mistake and the log that has its details."""

    answer: object
    mistake: object
    log: str
