"""What a client and its child processes say to each other."""

import json
from dataclasses import asdict, dataclass

from orchestrator.protocol.health import Health

ASK_HEALTH = "health"
RETIRE = "retire"  # exit as soon as you are in no phase
HEARTBEAT_SECONDS = 0.25


@dataclass(frozen=True)
class CurrentPhase:
    conversation: int
    generation: int
    lease: float  # seconds after which the main server's silence ends it
    grace: float  # seconds that the work may go on after its end


@dataclass(frozen=True)
class Report:
    """A worker sends one when it is asked for its health, and as a heartbeat while it is in a phase."""

    phase: CurrentPhase | None
    health: Health | None = None

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def decode(cls, line: str) -> "Report":
        fields = json.loads(line)
        phase = CurrentPhase(**fields["phase"]) if fields["phase"] else None
        return cls(phase, fields["health"])


@dataclass(frozen=True)
class LeaderFrame:
    """The main server has pinged a worker that cannot listen, or has ended its conversation."""

    worker: str
    conversation: int
    generation: int
    is_end: bool

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def decode(cls, line: str) -> "LeaderFrame":
        return cls(**json.loads(line))
