"""The messages to and from a source. A lane is the batches that it sends to one worker."""

from dataclasses import dataclass

from orchestrator.protocol.message import Message

# A worker holds at most this much from one source, though always room for two batches.
BACKLOG_BATCHES = 64
BACKLOG_BYTES = 2 << 20
BUNDLE_BYTES = 50_000  # Small batches share a message up to this size, which fits one frame.
POOL_BACKLOG = 2  # What a straggler holds cannot go to the others.


def backlog(batch_bytes: int) -> int:
    return max(2, min(BACKLOG_BATCHES, BACKLOG_BYTES // batch_bytes))


@dataclass(frozen=True)
class PoolPosition:
    first: int = 0  # the first batch that nobody has taken
    later: tuple[int, ...] = ()  # the later ones that somebody has


@dataclass(frozen=True)
class LaneOrder:
    """The batches of some of the schedule's targets, and the workers that get them."""

    targets: tuple[int, ...]
    epochs: int
    positions: dict[str, int]  # each worker, with the batches that it has taken already
    is_pooled: bool = False  # whether a batch goes to whichever worker has room, and not to all
    pool: PoolPosition | None = None  # where that pool starts, unless the workers join one that is under way


class ToSource(Message):
    pass


@dataclass(frozen=True)
class OpenLanes(ToSource):
    """From now on these workers may fetch rows. Their batches wait for `StartLanes`."""

    is_leader_only = True
    generation: int
    lanes: tuple[LaneOrder, ...]


@dataclass(frozen=True)
class StartLanes(ToSource):
    is_leader_only = True
    workers: tuple[str, ...]


@dataclass(frozen=True)
class DropLanes(ToSource):
    is_leader_only = True
    generation: int
    workers: tuple[str, ...]


@dataclass(frozen=True)
class FetchRows(ToSource):
    piece: str
    ranges: list[tuple[int, int]]
    is_joined: bool = False  # whether they come in one message, and not in one for each range


@dataclass(frozen=True)
class BatchesTaken(ToSource):
    count: int


@dataclass(frozen=True)
class StopLane(ToSource):
    pass


class OnLane(Message):
    awaited_as = "a batch"


@dataclass(frozen=True)
class BatchHeader:
    size: int = 0  # in bytes
    epoch: int = 0
    index: int = 0  # in its epoch
    number: int = 0  # in its lane or pool
    is_in_last_epoch: bool = False


@dataclass(frozen=True)
class Batches(OnLane):
    """The payload is their rows, end to end."""

    headers: list[BatchHeader]


@dataclass(frozen=True)
class EndOfLane(OnLane):
    sent: int  # by the source's own count, against which the worker's is checked


@dataclass(frozen=True)
class FetchedRows(Message):
    awaited_as = "held-out rows"
