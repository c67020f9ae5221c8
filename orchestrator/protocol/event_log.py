"""An event as the API server logs it, and hands it to followers."""

from dataclasses import dataclass

from orchestrator.domain.codec import from_json, to_json
from orchestrator.protocol.events import Event
from orchestrator.protocol.stored_runs import LogEntry

_KINDS = {kind.__name__: kind for kind in Event.__subclasses__()}


@dataclass(frozen=True)
class LoggedEvent:
    number: int  # from 1. It has gaps, since a phase's progress is dropped once there is newer
    seconds: float  # into the run
    event: Event

    def to_json(self) -> LogEntry:
        kind = type(self.event).__name__
        return {"number": self.number, "seconds": self.seconds, "kind": kind, "fields": to_json(self.event)}

    @classmethod
    def from_json(cls, entry: LogEntry) -> "LoggedEvent":
        """A kind that a later release has added becomes a bare `Event`."""
        kind = _KINDS.get(entry["kind"])
        return cls(entry["number"], entry["seconds"], from_json(kind, entry["fields"]) if kind else Event())
