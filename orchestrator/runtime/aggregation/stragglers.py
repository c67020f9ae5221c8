"""How long a round waits for its slowest members."""

import math

from orchestrator.domain.topology import Stragglers

SLACK = 1.5  # or members of one speed would be dropped for the slightest jitter


class Deadline:
    def __init__(self, settings: Stragglers) -> None:
        self._settings = settings
        self.seconds: float | None = None  # none during the warm-up
        self.seconds_for_all_batches = 0.0  # the same, had each member as many batches as the one with most
        self._times: list[tuple[float, float]] = []
        self._rounds_left = settings.warmup

    def has_quorum(self, present: int, missing: int) -> bool:
        return missing <= self._settings.max_missing * (present + missing)

    def note_round(self, times: list[tuple[float, float]]) -> None:
        """Each member's time and share of the batches. Without those of the missing, the threshold would creep down."""
        self._times += times
        self._rounds_left -= 1
        if not self._rounds_left:
            kept = math.ceil(round((1 - self._settings.drop) * len(self._times), 6))
            self.seconds = SLACK * sorted(time for time, _ in self._times)[kept - 1]
            self.seconds_for_all_batches = SLACK * sorted(time / share for time, share in self._times)[kept - 1]
            self._times, self._rounds_left = [], self._settings.window
