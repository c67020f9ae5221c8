"""What a client knows of one process of a worker, and what it concludes from that."""

import time

from orchestrator.protocol.health import Health
from orchestrator.runtime.client.assignments import Assignment
from orchestrator.runtime.client.channel import Channel
from orchestrator.runtime.client.event_loop import Child
from orchestrator.runtime.client.reports import HEARTBEAT_SECONDS, CurrentPhase

SILENT_SECONDS = 3 * HEARTBEAT_SECONDS
UNPINGED_SECONDS = 5  # the main server pings each member of a phase at least once a second
HUNG_SECONDS = 60  # an idle process that leaves a question unanswered for this long is replaced


class RunningProcess:
    def __init__(self, assignment: Assignment, child: Child, channel: Channel) -> None:
        self.assignment = assignment
        self.child = child
        self.channel = channel
        self.started = self.heard = time.monotonic()
        self.phase: CurrentPhase | None = None
        self.health: Health | None = None  # its latest answer
        self.asked: float | None = None  # when, while the answer is due
        self.is_retiring = False
        self.ends_at_thaw = False
        self.killed_because: str | None = None
        # What was overheard for it while it was in a long call:
        self.pinged = 0.0
        self.phase_ended: float | None = None

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard

    @property
    def leader_silence(self) -> float:
        """In a long call, the time since the phase was last known to go on."""
        return time.monotonic() - max(self.heard, self.pinged)

    @property
    def is_in_long_call(self) -> bool:
        """Its heartbeats are Python threads, so a call that holds the interpreter lock silences them."""
        return self.phase is not None and not self.child.is_frozen and self.silence > SILENT_SECONDS

    def why_hopeless(self) -> str | None:
        """A worker gives up by itself on work that outlasts its phase, but it needs the interpreter lock for that."""
        if self.phase is None:
            is_hung = self.asked is not None and self.silence > HUNG_SECONDS
            return f"did not answer for {HUNG_SECONDS} s" if is_hung else None
        if self.phase_ended is None:
            overrun = self.leader_silence - self.phase.lease
        else:
            overrun = time.monotonic() - self.phase_ended
        if self.is_in_long_call and overrun > self.phase.grace:
            return f"was still in one call {self.phase.grace:g} s after its phase ended"
        return None

    def health_in_long_call(self, name: str) -> Health:
        activity = f"{name} has been in one call for {self.silence:.0f} s"
        if self.phase_ended is not None:
            return {"waiting": f"{activity}, and its phase has ended"}
        if self.leader_silence > UNPINGED_SECONDS:
            return {"waiting": f"{activity}, and nothing comes from the main server"}
        return {"activity": activity}
