"""When a team leaves a checkpoint that nobody asked for, so that a failure loses little. No I/O here."""

from orchestrator.domain.triggers import Progress

SAVING_SHARE = 0.05  # of the time, at most
LEAST_SECONDS = 1.0
BYTES_PER_SECOND = 1e6  # of weights, until a checkpoint has been timed


class Autosave:
    def __init__(self, weight_bytes: int, now: float) -> None:
        self._interval = max(LEAST_SECONDS, weight_bytes / BYTES_PER_SECOND)
        self._is_cheap = self._interval == LEAST_SECONDS
        self._due = now + self._interval

    def is_due(self, before: Progress, reached: Progress, now: float) -> bool:
        """A small model is also saved after epochs 1, 2, 4 and so on, since its whole run may take under a second."""
        has_doubled = reached.epoch.bit_length() > before.epoch.bit_length()
        return now >= self._due or (self._is_cheap and has_doubled)

    def note_saved(self, started: float, now: float) -> None:
        self._due = now + max(self._interval, (now - started) / SAVING_SHARE)
