"""Let large updates in a few at a time, so that a server holds few, yet never waits for a slow link. No I/O here."""

from collections import deque

from orchestrator.protocol.aggregation import INBOX_BYTES

SLOW_FACTOR = 3  # An upload that takes this many times as long as the quickest no longer keeps others waiting.
FIRST_GUESS_SECONDS = 1.0  # for the quickest, until one has been timed


class UploadGate:
    def __init__(self, shards: int) -> None:
        self._room = INBOX_BYTES * shards
        self._queue: deque[tuple[str, int]] = deque()
        self._started: dict[str, float] = {}
        self._quickest: float | None = None

    def ask(self, member: str, size: int) -> None:
        self._queue.append((member, size))

    def note_arrived(self, member: str, now: float) -> None:
        if member in self._started:
            seconds = now - self._started.pop(member)
            self._quickest = min(seconds, self._quickest or seconds)

    def forget(self, member: str) -> None:
        self._started.pop(member, None)
        self._queue = deque(entry for entry in self._queue if entry[0] != member)

    @property
    def has_queue(self) -> bool:
        return bool(self._queue)

    def allow(self, now: float) -> list[str]:
        """The members that may start now."""
        allowed = []
        while self._queue and self._prompt_uploads(now) < max(2, self._room // self._queue[0][1]):
            member, _ = self._queue.popleft()
            self._started[member] = now
            allowed.append(member)
        return allowed

    def _prompt_uploads(self, now: float) -> int:
        """If it is the server's own link that is slow, all uploads are. So the limit grows with those under way."""
        limit = SLOW_FACTOR * (self._quickest or FIRST_GUESS_SECONDS) * max(1, len(self._started) / 2)
        return sum(now - started < limit for started in self._started.values())
