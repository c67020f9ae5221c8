"""What a member of a conversation says of itself in every answer to a ping.

Another thread reads it, so a collection in it is replaced and never changed in place.
"""

from dataclasses import dataclass, field

RoundRanges = list[tuple[int, int]]  # of rounds, each with its first and its last


@dataclass(frozen=True)
class Counters:
    """A task's own figures."""

    added: dict[str, float] = field(default_factory=dict)  # These are summed over the tasks.
    fixed: dict[str, float] = field(default_factory=dict)  # Of these, the first task's count.


@dataclass(frozen=True)
class GroupStatus:
    """From a group's first server or, if it has none, from each member."""

    rounds: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    dropped: dict[str, int] = field(default_factory=dict)
    missed: dict[str, RoundRanges] = field(default_factory=dict)
    turn: int = 0  # the latest that an update was for
    joined: dict[str, int] | None = None  # under `min_members`, the generation of each member that it counts on


@dataclass
class Status:
    error: str | None = None
    broken_link: str | None = None  # why a direct link failed
    moved: int = 0  # frames that it has accepted
    sent: dict[str, int] | None = None  # a source's batches, by worker
    done: dict[str, int] | None = None  # a worker's batches, by source
    skipped: dict[str, int] | None = None  # those that it has left out
    iteration: int = 0
    loss: tuple[float, int] | None = None  # the sum and the rows of its latest epoch
    counters: Counters | None = None
    group: GroupStatus | None = None
    backend: str | None = None  # of torch.distributed
