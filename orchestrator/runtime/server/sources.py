"""The sources of a phase, as the main server sees them. Each gets its order whenever it has started afresh."""

from collections.abc import Collection

from orchestrator.runtime.server.liveness import SILENT_SECONDS
from orchestrator.runtime.server.orders import PhaseOrders
from orchestrator.runtime.transport.roles import Leadership


class Sources:
    def __init__(self, leadership: Leadership, orders: PhaseOrders) -> None:
        self._leadership, self._orders = leadership, orders
        self._ordered: set[str] = set()
        self._serving: set[str] = set()  # those that have opened a lane since

    def look(self, needed: Collection[str]) -> None:
        for source in self._orders.streams:
            heard = self._leadership.members[source]
            # A source that is silent for long gives up on the phase, and would not answer the same invitation again.
            is_given_up = heard.has_answered and heard.silence > SILENT_SECONDS and source not in needed
            if heard.has_restarted or is_given_up:
                self._leadership.start_afresh([source])
                self._ordered.discard(source)
                self._serving.discard(source)
            elif heard.has_answered and source not in self._ordered:
                self._leadership.send(source, self._orders.for_source(source))
                self._ordered.add(source)

    def note_serving(self, source: str) -> None:
        self._serving.add(source)

    def is_ready(self, source: str) -> bool:
        return source in self._ordered and not self._leadership.members[source].status.error

    def refusal(self, source: str) -> str | None:
        """Why it could not even start, as when it was away while the data was sent."""
        return None if source in self._serving else self._leadership.members[source].status.error
