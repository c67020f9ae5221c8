"""One line of a plan."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Change:
    device: str
    entity: str | None  # None for a push, and for what happens to a simulated device itself
    action: str  # push, start, restart or stop
    reason: str
