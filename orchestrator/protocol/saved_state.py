"""What a checkpoint's notes hold of each member and each server."""

from dataclasses import dataclass, field
from typing import Any

from orchestrator.domain.triggers import Progress

_START = Progress()


@dataclass
class Position:
    """A reader's place among its batches."""

    taken: dict[str, int] = field(default_factory=dict)  # whole batches from each source
    part: int = 0  # parts of the next batch that are already taken
    turn: int = 0  # of the latest batch or part
    skipped: dict[str, int] = field(default_factory=dict)  # among those, the ones of rounds that a straggler missed
    is_stepwise: bool = False  # whether the latest update came between two batches, and not after a whole pass


@dataclass
class Counts:
    """How far a member has come."""

    iteration: int = 0  # its own
    turn: float = 0  # its iterations, in those of the member with most batches
    extra_iterations: int = 0  # that a task ended itself, beside its steps
    has_stepped: bool = False
    is_stepwise: bool = False  # whether its latest iteration ended between two batches, and not after a whole pass
    epoch: int | None = None  # those that a task has read to their end, if it reads by epoch
    is_by_epoch: bool = False  # whether its first iteration was a whole epoch
    moment: Progress = _START  # its team's
    consumed: int = 0  # batches, by its whole team
    rounds: int = 0  # under fedavg, those that it is done with
    last_update: int = 0  # the latest of them in which it had a batch


@dataclass
class MemberState:
    position: Position = field(default_factory=Position)
    counts: Counts = field(default_factory=Counts)
    ledger: dict[str, Any] | None = None
    tally: dict[str, Any] = field(default_factory=dict)
    clocks: dict[str, int] = field(default_factory=dict)
    random: Any = None  # NumPy's and Python's generators
    frozen: list[str] | None = None  # the parameters that do not train
    in_eval_mode: list[str] | None = None
    optimizer_file: str | None = None  # on its device, if the optimizer's state is not in the checkpoint


@dataclass
class ServerState:
    rounds: int = 0
    consumed: int = 0
    moment: Progress = _START
    clocks: dict[str, dict[str, int]] = field(default_factory=dict)  # each member's pushes, for each matrix
    turns: dict[str, int] = field(default_factory=dict)  # the latest that each member is done with
    dropped: dict[str, int] = field(default_factory=dict)
    optimizer_file: str | None = None
