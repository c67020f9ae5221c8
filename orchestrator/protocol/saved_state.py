"""What a checkpoint's notes hold of each member and each server."""

from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.domain.triggers import Progress
from orchestrator.protocol.generator_states import GeneratorStates
from orchestrator.protocol.score_totals import ScoreTotals
from orchestrator.protocol.status import Counters, RoundRanges

PARTICIPANTS = "participants/"  # In a member's tensors, it stands before its participants' own state.
RESIDUALS = "(residual)/"  # Among an optimizer's state, it stands before what compression has left out so far.
_START = Progress()


class LossSum(NamedTuple):
    loss: float = 0.0  # summed over the rows
    rows: int = 0

    def plus(self, other: "LossSum") -> "LossSum":
        return LossSum(self.loss + other.loss, self.rows + other.rows)


class CurvePoint(NamedTuple):
    iteration: int  # the last that it covers
    loss: float  # summed over the rows
    rows: int
    reports: int


@dataclass(frozen=True)
class OptimizerStorage:
    """Where optimizers' states go in one checkpoint."""

    most_bytes: int | None  # A larger state stays on its device, in a file.
    kept_files: tuple[str, ...] = ()  # those that the checkpoint in the run's folder needs


_NO_LOSS = LossSum()


@dataclass
class LogState:
    """It does not grow with the phase: finished epochs go to the main server, and the curve is thinned."""

    total: LossSum = _NO_LOSS
    epochs: dict[int, LossSum] = field(default_factory=dict)  # those that the main server does not have yet
    counters: Counters = field(default_factory=Counters)
    curve: list[CurvePoint] = field(default_factory=list)
    stride: int = 1  # the reports in a full point of the curve
    scored_epoch: int = 0  # the one that the member's scores are of


@dataclass
class Position:
    """A reader's place among its batches."""

    taken: dict[str, int] = field(default_factory=dict)  # whole batches from each source
    part: int = 0  # parts of the next batch that are already taken
    turn: int = 0  # of the latest batch or part
    skipped: dict[str, int] = field(default_factory=dict)  # among those taken, the ones of rounds that it missed
    is_stepwise: bool = False  # whether the latest update came between two batches, and not after a whole pass

    @property
    def done(self) -> dict[str, int]:
        """The batches from each source that were handed out whole."""
        return {source: count - self.skipped.get(source, 0) for source, count in self.taken.items()}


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
    progress: Progress = _START  # its team's
    consumed: int = 0  # batches, by its whole team
    bytes: int | None = None  # of weights and updates, that its group has exchanged
    rounds: int = 0  # those that it is done with, if it counts them itself
    last_update: int = 0  # the latest of them in which it had a batch


@dataclass
class MemberState:
    position: Position = field(default_factory=Position)
    counts: Counts = field(default_factory=Counts)
    log: LogState = field(default_factory=LogState)
    scores: ScoreTotals = field(default_factory=ScoreTotals)
    clocks: dict[str, int] = field(default_factory=dict)
    random: GeneratorStates | None = None
    frozen: list[str] | None = None  # the parameters that do not train
    in_eval_mode: list[str] | None = None
    optimizer_file: str | None = None  # on its device, if the optimizer's state is not in the checkpoint


@dataclass(frozen=True)
class ExchangedBytes:
    up: int = 0
    down: int = 0
    has_full_model: tuple[str, ...] = ()  # the members that have had all of the model's tensors
    changing: int = 0  # the size of those that have ever changed, which are all that such members get
    steps: int = 0  # that the servers have taken, under compression
    counted_at: dict[str, int] = field(default_factory=dict)  # the step of the latest weights counted for each receiver


_NO_BYTES = ExchangedBytes()


@dataclass
class ServerState:
    consumed: int = 0
    progress: Progress = _START
    turn: int = 0  # the latest that an update was for
    clocks: dict[str, dict[str, int]] = field(default_factory=dict)  # for each matrix, each member's pushes
    turns: dict[str, int] = field(default_factory=dict)  # the latest that each member is done with
    dropped: dict[str, int] = field(default_factory=dict)
    missed: dict[str, RoundRanges] = field(default_factory=dict)
    exchanged: ExchangedBytes = _NO_BYTES
    rounds_of: dict[int, int] = field(default_factory=dict)  # each of its `participants` that has trained
    keepers: dict[int, int] = field(default_factory=dict)  # the index of the member that has a participant's state
    optimizer_file: str | None = None
