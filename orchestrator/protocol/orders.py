"""What the main server tells each source, member and server when it is to start on a phase."""

from dataclasses import dataclass

from orchestrator.domain.arithmetic import divide_up
from orchestrator.domain.experiment import Phase
from orchestrator.domain.schedule import Schedule
from orchestrator.domain.topology import Worker
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.message import Message
from orchestrator.protocol.population import Population
from orchestrator.protocol.saved_state import MemberState, ServerState


class Order(Message):
    is_leader_only = True
    awaited_as = "its orders"


@dataclass(frozen=True)
class Piece:
    name: str
    rows: int


@dataclass(frozen=True)
class SourceOrder(Order):
    schedule: Schedule
    pieces: dict[str, Piece]  # for training, and perhaps for validation and for statistics
    row_bytes: int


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
class RoundPlan:
    """For a group whose rounds each draw their members afresh. A turn is a batch of the member with most rows."""

    count: int
    turns_in_round: int
    turns_in_epoch: int
    batches: dict[str, int]  # that each member trains in a round that it is drawn for

    @property
    def epochs(self) -> int:
        return divide_up(self.count * self.turns_in_round, self.turns_in_epoch)

    def turn_of(self, finished_rounds: int, place: int, batches: int) -> int:
        """Of the batch at this place, from 0, among the `batches` that a participant trains in a round."""
        return finished_rounds * self.turns_in_round + divide_up((place + 1) * self.turns_in_round, batches)

    def epoch_of(self, turn: int) -> int:
        return max(0, min((turn - 1) // self.turns_in_epoch, self.epochs - 1))


@dataclass(frozen=True)
class TeamOrder:
    """What a team's members and servers all know."""

    phase: Phase  # without its streams
    seed: int
    members: tuple[str, ...]
    planned: int  # batches, for all members together
    turns: int  # the iterations of the member with most batches
    epochs: int
    is_pooled: bool = False  # whether a batch goes to whichever member has room
    is_paced: bool = False  # whether members have rows of their own, and so must get through them together
    rows_per_turn: float = 0  # of all members together, on average
    fullest_batch: int = 0
    is_even: bool = True  # whether all members that have batches have as many
    rounds: RoundPlan | None = None
    population: Population | None = None
    validates_on_own_files: bool = False  # Then a validation needs every member.
    without_rows: tuple[str, ...] = ()  # the members that no stream feeds
    absent: tuple[str, ...] = ()  # the members that it starts without

    @property
    def participants(self) -> int:
        """Those that have rows."""
        if self.population:
            return self.population.count
        if self.rounds:
            return sum(batches > 0 for batches in self.rounds.batches.values())
        return len(self.members) - len(self.without_rows)

    @property
    def starters(self) -> list[str]:
        return [name for name in self.members if name not in self.absent]


@dataclass(frozen=True)
class ServerOrder(Order):
    """The payload has the tensors of its saved state."""

    worker: Worker
    team: TeamOrder
    saved: ServerState | None


@dataclass(frozen=True)
class MemberOrder(Order):
    """The payload has the tensors of its saved state."""

    worker: Worker
    team: TeamOrder
    saved: MemberState | None
    is_joint: bool  # whether it acts with its group in this phase
    is_late: bool  # whether its group is under way already
    counts: dict[str, int]  # its batches from each source
    rows: int  # that it holds, which is what its update weighs
    has_ended: bool  # whether the end trigger had fired at its checkpoint
    ends_with_best: bool  # in that case, whether it ends with the best weights and not the last
    speaks_for_team: bool  # whether it gives the notices and the weights that all members would give alike
    has_private_rows: bool
    batch_size: int
    stall_timeout: float
    weights: str | None  # the hash of those that it starts from
    fit: Fit
    statistics: tuple[RowRequest, ...] | None  # the rows to measure, if a task's hooks change them
    loss_statistics: Fit | None  # for a late member, what the others have measured of those
    streams: dict[str, int]  # the number of each stream whose predictions can be traced to the input
    vote: Vote | None
    local_piece: Piece | None  # with its participants' rows, if their source is on the same device


@dataclass(frozen=True)
class StartingWeights(Message):
    """The payload is a weights file."""

    is_leader_only = True
    awaited_as = "its first weights"


@dataclass(frozen=True)
class FetchWeights(Message):
    """It asks for the weights that the member ended with."""

    is_leader_only = True
    awaited_as = "the end of the phase"
