"""A run's events in order: in memory for its followers, and in a file that outlasts this process."""

import bisect
import json
import threading
import time

from orchestrator.protocol import events
from orchestrator.protocol.event_log import LoggedEvent
from orchestrator.protocol.stored_runs import LiveNews, LogEntry
from orchestrator.runtime.api.run_files import LOG_FILE, RunFiles

PROGRESS_SECONDS = 5  # the least time between two writes of mere progress, since the disk may be an SD card
# The files that these tell of are durable themselves, and a run that was cut short is copied by what its folder holds.
_NEED_NO_SYNC = (events.PhaseProgressed, events.UpdatesDropped, events.FileStored, events.FileAppended)


class EventLog:
    def __init__(self, files: RunFiles) -> None:
        self.is_over = False
        self._files = files
        self._start = time.monotonic()
        self._count = 0
        self._entries: list[LogEntry] = []  # all but progress
        self._progress: LogEntry | None = None  # the latest
        self._next_progress_write = 0.0
        self._changed = threading.Condition()

    def add(self, event: events.Event) -> None:
        """Raises OSError if it cannot be written. Followers hear of it all the same."""
        with self._changed:
            if self.is_over:  # as for a request to stop that comes too late
                return
            self._count += 1
            entry = LoggedEvent(self._count, self._seconds(), event).to_json()
            if isinstance(event, events.PhaseProgressed):
                self._progress = entry
            else:
                self._entries.append(entry)
            self._changed.notify_all()
            if self._is_worth_writing(event):
                line = json.dumps(entry).encode() + b"\n"
                self._files.append(LOG_FILE, line, is_durable=not isinstance(event, _NEED_NO_SYNC))

    def end(self, error: str | None) -> None:
        """Whoever hears of the end finds the run's folder unlocked, and the API server free."""
        with self._changed:
            try:
                self.add(events.RunEnded(error))
            finally:
                self.is_over = True
                self._files.close()

    def since(self, number: int, seconds: float) -> LiveNews:
        """The events after that one. It waits up to `seconds` for any."""
        with self._changed:
            self._changed.wait_for(lambda: self._count > number or self.is_over, seconds)
            entries = self._entries[bisect.bisect_right(self._entries, number, key=_number_of) :]
            if self._progress and self._progress["number"] > number:
                bisect.insort(entries, self._progress, key=_number_of)
            return {"entries": entries, "age": self._seconds(), "over": self.is_over}

    def _is_worth_writing(self, event: events.Event) -> bool:
        if isinstance(event, events.PhaseStarted):
            self._next_progress_write = 0
        elif isinstance(event, events.PhaseProgressed):
            if time.monotonic() < self._next_progress_write:
                return False
            self._next_progress_write = time.monotonic() + PROGRESS_SECONDS
        return True

    def _seconds(self) -> float:
        return round(time.monotonic() - self._start, 3)


def _number_of(entry: LogEntry) -> int:
    return entry["number"]
