"""What happened in a run, and when, as the API server hears of it."""

import time
from typing import Any

MAX_EVENTS = 5000  # of each kind


class Timeline:
    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []
        self._start = time.monotonic()
        self._counts: dict[str, int] = {}
        self._dropped: dict[str, int] = {}

    @property
    def seconds(self) -> float:
        return round(time.monotonic() - self._start, 3)

    def add(self, kind: str, subject: str, text: str = "") -> None:
        self._counts[kind] = self._counts.get(kind, 0) + 1
        if self._counts[kind] <= MAX_EVENTS:
            self.events.append({"seconds": self.seconds, "kind": kind, "subject": subject, "text": text})

    def start_phase(self, name: str) -> None:
        self._dropped = {}
        self.add("phase", name)

    def note_dropped(self, counts: dict[str, int]) -> None:
        for worker, count in counts.items():
            if (more := count - self._dropped.get(worker, 0)) > 0:
                self.add("straggler", worker, f"{more} dropped")
        self._dropped |= counts
