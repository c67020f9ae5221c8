"""What sources, members and servers report to the main server in a phase, and its verdicts at a check.

A check is where a team stops between two updates, so that the main server can look at the triggers.
"""

from dataclasses import dataclass

from orchestrator.domain.triggers import Progress
from orchestrator.protocol.fit import Fit
from orchestrator.protocol.message import Message
from orchestrator.protocol.orders import RowRequest
from orchestrator.protocol.saved_state import LogState, LossSum, MemberState, OptimizerStorage, ServerState
from orchestrator.protocol.score_totals import ScoreTotals
from orchestrator.protocol.status import GroupStatus

Attendees = dict[str, int]  # members, each with its generation


class Report(Message):
    awaited_as = "a worker"


@dataclass(frozen=True)
class LanesOpened(Report):
    generation: int
    workers: tuple[str, ...]


@dataclass(frozen=True)
class Inventory(Report):
    lacks_weights: bool
    held_names: list[str] | None  # of the model's tensors, if it holds only some


@dataclass(frozen=True)
class Ready(Report):
    loss_statistics: Fit | None = None  # that it has measured, for members that come late


@dataclass(frozen=True)
class Notice(Report):
    text: str  # It follows the sender's name.


@dataclass(frozen=True)
class PredictionPart(Report):
    """The payload is a safetensors file."""

    name: str


@dataclass(frozen=True)
class LatestWeights(Report):
    """Outside a check, so that a failed run still leaves them."""

    progress: Progress


@dataclass(frozen=True)
class VoteResult:
    scores: ScoreTotals
    samples: int
    votes: int
    disputed: int  # samples whose labels differ between tiles


@dataclass(frozen=True)
class MemberResult(Report):
    log: LogState
    scores: ScoreTotals
    vote: VoteResult | None
    processor: str
    torch: str
    iterations: int
    sent: dict[str, int]  # batches by source, as each source counts them
    received: dict[str, int]
    done: dict[str, int]
    skipped: int
    group: GroupStatus | None
    backend: str | None


@dataclass(frozen=True)
class FinalWeights(Report):
    pass


@dataclass(frozen=True)
class GroupFinished(Report):
    """From a group's first server, once it has given the last weights to all who are present."""

    status: GroupStatus
    attendees: Attendees | None


@dataclass(frozen=True)
class Draws(Report):
    """From the server of a group with `participants`, before each checkpoint and at the end."""

    rounds: dict[int, list[int]]  # who trained in each round since its last such report


@dataclass(frozen=True)
class UpdateSize(Report):
    """From a private group's server, once it has the weights."""

    bytes: int


@dataclass(frozen=True)
class PayForRound(Report):
    """From a private group's server, which makes the round only once it has the receipt."""


class AtCheck(Report):
    pass


@dataclass(frozen=True)
class CheckReached(AtCheck):
    progress: Progress
    bytes: int | None
    total: LossSum  # of all its training so far
    finished_epochs: dict[int, LossSum]  # since its last check
    open_epochs: dict[int, LossSum]
    attendees: Attendees | None  # if some members may be away
    is_automatic: bool  # whether it is time for a checkpoint that nobody asked for
    is_restartable: bool  # whether a checkpoint is sure to hold all of the task's state
    is_final: bool
    is_edited: bool  # whether the task changed the weights after its loop


@dataclass(frozen=True)
class Validated(AtCheck):
    loss: LossSum
    scores: ScoreTotals


@dataclass(frozen=True)
class EachScored(AtCheck):
    results: dict[int, Validated]  # by participant


@dataclass(frozen=True)
class PersonalSent(AtCheck):
    """The payload has the personal tensors of the member's participants."""


@dataclass(frozen=True)
class MemberSaved(AtCheck):
    """The payload has its tensors."""

    state: MemberState
    pool_numbers: dict[str, list[int]]  # of the batches that it has taken from each source since it last saved


@dataclass(frozen=True)
class ServerSaved(AtCheck):
    """The payload has its tensors."""

    state: ServerState


@dataclass(frozen=True)
class WeightsSent(AtCheck):
    pass


class Verdict(Message):
    is_leader_only = True
    awaited_as = "the main server"


@dataclass(frozen=True)
class Validate(Verdict):
    rows: tuple[RowRequest, ...]


@dataclass(frozen=True)
class ParticipantRows:
    """A span is a participant, a start and a stop in the piece. It scores every `step`-th batch of those rows."""

    source: str = ""
    piece: str = ""
    spans: tuple[tuple[int, int, int], ...] = ()
    step: int = 1


@dataclass(frozen=True)
class ScoreEach(Verdict):
    rows: ParticipantRows


@dataclass(frozen=True)
class SendPersonal(Verdict):
    pass


@dataclass(frozen=True)
class KeepAsBest(Verdict):
    pass


@dataclass(frozen=True)
class SendWeights(Verdict):
    pass


@dataclass(frozen=True)
class SaveState(Verdict):
    with_weights: bool
    storage: OptimizerStorage


@dataclass(frozen=True)
class Proceed(Verdict):
    has_ended: bool
    ends_with_best: bool
