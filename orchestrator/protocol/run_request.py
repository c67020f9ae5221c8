"""What the API server asks of the main server."""

from dataclasses import dataclass, field

from orchestrator.protocol.fit import Fit
from orchestrator.protocol.message import Message
from orchestrator.protocol.privacy import Account, Holding
from orchestrator.protocol.record import LinkTraffic, PhaseRecord, Traffic


@dataclass(frozen=True)
class Earlier:
    """What a resumed run takes over from the run before it."""

    phases: list[PhaseRecord]  # those that are complete
    routers: dict[str, Traffic]
    links: list[LinkTraffic]


@dataclass(frozen=True)
class RunRequest(Message):
    """Pieces, weights, checkpoints and histories are named as their devices hold them."""

    is_leader_only = True

    dc: object  # the three documents, which the main server decodes
    conn: object
    exp: object
    pieces: dict[str, str]  # by `phase/source`, with `/held` or `/statistics` after it for those rows
    fits: dict[str, dict[str, Fit]]  # by phase, and then by model
    weights: dict[str, str] = field(default_factory=dict)  # by team, as are the next two
    checkpoints: dict[str, str] = field(default_factory=dict)
    histories: dict[str, str] = field(default_factory=dict)
    earlier: Earlier | None = None
    run: str = ""  # its name
    privacy: dict[str, Account] = field(default_factory=dict)  # by group, as is the next
    holdings: dict[str, list[Holding]] = field(default_factory=dict)


@dataclass(frozen=True)
class CancelRun(Message):
    is_leader_only = True
