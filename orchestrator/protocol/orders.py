"""What the main server tells each source, member and server at the start of a phase."""

from dataclasses import dataclass
from typing import Any

from orchestrator.domain.experiment import Phase
from orchestrator.domain.schedule import Schedule
from orchestrator.domain.topology import Worker

Notes = dict[str, Any]  # what a member or a server saved of itself in a checkpoint


@dataclass(frozen=True)
class Piece:
    name: str
    rows: int


@dataclass(frozen=True)
class PoolPosition:
    first: int = 0  # the first batch that nobody has taken
    later: tuple[int, ...] = ()  # the later ones that somebody has


@dataclass(frozen=True)
class LaneOrder:
    """The batches of some of the schedule's targets, and the workers that get them."""

    targets: tuple[int, ...]
    positions: dict[str, int]  # each worker, with the batches that it had taken at its checkpoint
    pool: PoolPosition | None = None  # if a batch goes to whichever worker has room, and not to all


@dataclass(frozen=True)
class SourceOrder:
    schedule: Schedule
    pieces: dict[str, Piece]  # for training, and perhaps for validation and for statistics
    row_bytes: int
    lanes: tuple[LaneOrder, ...]


@dataclass(frozen=True)
class RowRequest:
    """Rows that a worker fetches itself: every `step`-th batch of those from `start` up to `stop`."""

    source: str
    piece: str
    start: int
    stop: int
    first: int = 0
    step: int = 1


@dataclass(frozen=True)
class Vote:
    voters: tuple[str, ...]
    starts: dict[str, int]  # the number of each source's first sample


@dataclass(frozen=True)
class TeamOrder:
    """What a team's members and servers all know."""

    worker: Worker
    phase: Phase  # without its streams
    seed: int
    members: tuple[str, ...]
    planned: int  # batches, for all members together
    turns: int  # the iterations of the member with most batches
    epochs: int
    is_pooled: bool
    is_paced: bool  # whether members have rows of their own, and so must get through them together
    saved: Notes | None
    rows_per_turn: float = 0  # of all members together, on average
    fullest_batch: int = 0
    is_even: bool = True  # whether all members that have batches have as many


@dataclass(frozen=True)
class MemberOrder:
    team: TeamOrder
    is_joint: bool  # whether it acts with its group in this phase
    counts: dict[str, int]  # its batches from each source
    rows: int  # that it holds, which is what its update weighs
    has_ended: bool  # whether the end trigger had fired at its checkpoint
    ends_with_best: bool  # in that case, whether it ends with the best weights and not the last
    holds_weights: bool  # whether it is one of those whose weights are saved
    has_private_rows: bool
    batch_size: int
    stall_timeout: float
    weights: str | None  # the hash of those that it starts from
    fit: dict[str, Any]
    validation: tuple[RowRequest, ...]
    statistics: tuple[RowRequest, ...] | None  # the rows to measure, if a task's hooks change them
    streams: dict[str, int]  # the number of each stream whose predictions can be traced to the input
    vote: Vote | None


# A worker holds at most this much from one source, though always room for two batches.
BACKLOG_BATCHES, BACKLOG_BYTES = 64, 2 << 20
POOL_BACKLOG = 2  # what a straggler holds cannot go to the others


def backlog(batch_bytes: int) -> int:
    return max(2, min(BACKLOG_BATCHES, BACKLOG_BYTES // batch_bytes))
