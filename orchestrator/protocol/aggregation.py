"""The messages between a group's members and its servers.

A member has one call open at a time, to the first server. That one decides, and commands all the shards, itself
included. Each shard then answers the member with its part of the tensors.
"""

from dataclasses import dataclass, field

from orchestrator.domain.triggers import Progress
from orchestrator.protocol.message import Message
from orchestrator.protocol.population import Drawn
from orchestrator.protocol.reports import Attendees
from orchestrator.protocol.saved_state import OptimizerStorage, ServerState

WEIGHTS = ""  # The model's tensors go by this name among a task's matrices.
GRADIENT, CHANGE = "g", "c"  # One of these stands before each tensor's name in a push of the model.
EXTRA = "x"  # In a push, it stands before what a task sends to the user's aggregate.
SENT = "(sent)"  # Among the weights, it stands before what that aggregate sends to the tasks.
DIFFERENCE = "(difference)"  # Among the weights, it stands before a number, a slash and the tensor's name.
INBOX_BYTES = 16 << 20  # If a round's updates come to more, a server takes them a few at a time.

Entry = tuple[str, str, list[int]]  # a tensor's name, type and whole shape
Index = list[Entry]


@dataclass(frozen=True)
class Upload:
    """The tensors that go with a call."""

    index: Index = field(default_factory=list)
    size: int = 0
    is_large: bool = False
    is_sent: bool = True  # Otherwise each shard asks for its part when it is ready for it.


NO_UPLOAD = Upload()


@dataclass(frozen=True)
class Contribution:
    """A push, as the shards need it."""

    member: str
    upload: Upload
    weight: float = 1
    staleness: int = 0  # the rounds that have ended since the weights that it is based on
    is_collected: bool = False  # whether the shards have it in their sums already
    participant: int = 0  # whose update it is, if the group sees each


class ToServer(Message):
    pass


@dataclass(frozen=True, kw_only=True)
class Call(ToServer):
    matrix: str | None = None  # whose latest value the answer is to have
    has_more: bool = False  # whether the member has batches left
    has_ended: bool = False  # whether the end trigger has fired


@dataclass(frozen=True, kw_only=True)
class Pull(Call):
    is_to_save: bool = False


@dataclass(frozen=True, kw_only=True)
class Join(Call):
    """The member is ready to train."""


@dataclass(frozen=True, kw_only=True)
class SitOut(Call):
    """The member has no batch before this turn."""

    turn: int


@dataclass(frozen=True, kw_only=True)
class Barrier(Call):
    pass


@dataclass(frozen=True, kw_only=True)
class AskForCheck(Barrier):
    """Servers do not see a task's own iterations, so its members say when a trigger wants a check."""

    progress: Progress
    turn: int = 0


@dataclass(frozen=True, kw_only=True)
class Finish(Call):
    pass


@dataclass(frozen=True, kw_only=True)
class CallWithUpload(Call):
    upload: Upload = NO_UPLOAD


@dataclass(frozen=True, kw_only=True)
class Create(CallWithUpload):
    trainable: list[str] | None = None
    packed: Index = field(default_factory=list)  # the parameters that travel as one vector, in its order


@dataclass(frozen=True, kw_only=True)
class Declare(CallWithUpload):
    """Tensors that the member has made since the start."""


@dataclass(frozen=True, kw_only=True)
class Push(CallWithUpload):
    """An update."""

    weight: float = 1
    round: int = 0  # The group had finished this many when the member got the weights that it is based on.
    turn: int = 0  # the latest that it covers
    iterations: int = 0  # that it stands for
    batches: int = 0  # that the member is done with since its last push
    workload: float = 1  # the member's batches, over those of the member with most
    lr: float | None = None
    share_of_step: float | None = None


@dataclass(frozen=True, kw_only=True)
class CohortPush(Push):
    """For the participants that a member has run. Its upload is their weighted mean, unless the group sees each."""

    participants: list[int]
    updates: list[Contribution]  # if the group sees each. Their parts have been sent ahead.
    size_of_updates: int
    with_state: list[int]  # those whose own state the member keeps


@dataclass(frozen=True)
class AskToUpload(ToServer):
    size: int


@dataclass(frozen=True)
class MemberLeft(ToServer):
    """If it comes back, it does so in this generation."""

    is_leader_only = True
    member: str
    generation: int


@dataclass(frozen=True)
class SaveServers(ToServer):
    is_leader_only = True
    storage: OptimizerStorage


@dataclass(frozen=True)
class Part(Message):
    """The payload is a shard's part of an upload."""

    awaited_as = "an update"


class Answer(Message):
    awaited_as = "its group"


@dataclass(frozen=True)
class SendPart(Answer):
    pass


@dataclass(frozen=True)
class UploadAllowed(Answer):
    pass


@dataclass(frozen=True)
class Directive:
    """Where the group stands, and what a member is to do next."""

    progress: Progress
    consumed: int = 0
    bytes: int = 0
    turn: int = 0  # the latest that an update was for
    clock: int = 0  # the pushes to the call's matrix that all members have made
    is_check: bool = False
    is_automatic: bool = False  # whether the check is also for a checkpoint that nobody asked for
    is_over: bool = False  # whether all the rounds are done
    behind: tuple[str, ...] = ()  # the members that have missed the turns up to `turn`
    attendees: Attendees | None = None  # at a check and at the end, if some members may be away
    cohorts: dict[str, list[Drawn]] = field(default_factory=dict)  # the `participants` that each member is to run


@dataclass(frozen=True)
class Reply(Answer):
    """The payload is the shard's part of the tensors."""

    directive: Directive | None = None  # The reply to a declaration has none.
    matrix: str | None = None  # It is None if the member has the latest value already.
    index: Index = field(default_factory=list)


class Command(Message):
    awaited_as = "the first server"


@dataclass(frozen=True)
class CreateMatrix(Command):
    matrix: str
    member: str
    upload: Upload
    trainable: list[str] | None
    packed: Index = field(default_factory=list)


@dataclass(frozen=True)
class DeclareTensors(Command):
    member: str
    upload: Upload


@dataclass(frozen=True)
class Collect(Command):
    """Add an update of the model to the round's sums, ahead of `Apply`."""

    contribution: Contribution


@dataclass(frozen=True)
class Apply(Command):
    matrix: str
    contributions: list[Contribution]
    lr: float | None = None
    size: float = 1  # what the mean gradient is worth, in full steps
    round: int = 0  # The group had finished this many.


@dataclass(frozen=True)
class Discard(Command):
    member: str
    upload: Upload


@dataclass(frozen=True)
class Forget(Command):
    member: str
    generation: int


@dataclass(frozen=True)
class SendReplies(Command):
    members: list[str]
    directive: Directive
    matrix: str | None


@dataclass(frozen=True)
class Save(Command):
    state: ServerState
    storage: OptimizerStorage


@dataclass(frozen=True)
class PartialSum(Message):
    """A shard's share of a figure that all shards need whole."""

    value: float
