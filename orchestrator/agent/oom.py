"""Tell the kernel's out-of-memory kills from any other SIGKILL.

Only root may read whom the kernel killed, but anyone may read how many. So a SIGKILL counts as the kernel's if that
number has risen since the process was last seen well, and no other entity has claimed that rise.
"""

from __future__ import annotations

import os
import signal
import time

from . import processes
from .records import USAGE_BASELINE, RecordFile
from .slot import Refusal, take_lock

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from .processes import Identity
    from .slot import Slot

    class Kill(TypedDict):
        run: str
        seconds: float  # into the run
        outcome: str

    class Kills(TypedDict):
        kills: list[Kill]

    class Claim(TypedDict):
        """How many of the kills that a counter shows have been put down to an entity."""

        counter: str
        count: int
        time: float


LOOK_SECONDS = 0.5
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # the second is how a shell reports its child's
KEPT_KILLS = 50
_KILLS: RecordFile[Kills] = RecordFile("oom-kills.json")
_CLAIM: RecordFile[Claim] = RecordFile("oom-claim.json")
_CGROUPS = "/sys/fs/cgroup"


class OomWatch:
    def __init__(self, slot: Slot) -> None:
        """Make it just before the process starts."""
        self._slot = slot
        self._counter = _find_counter()
        self._first = _count(self._counter)
        self._well = self._first, time.time()  # the count and the time when the process was last known to be well
        self._latest: tuple[int, float] | None = None
        self._looked = time.monotonic()

    def look(self, process: Identity | None) -> None:
        """It takes two looks to clear a process, since the count rises a moment before the signal is sent."""
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return
        self._looked = time.monotonic()
        count = _count(self._counter)
        count_when_well, _ = self._well
        if count != count_when_well and _is_dying(process):
            self._latest = None
        else:
            self._well = self._latest or self._well
            self._latest = count, time.time()

    def has_seen_any(self) -> bool:
        """Whether the kernel has killed any process here since this one started."""
        return _count(self._counter) > self._first

    def claim(self) -> bool:
        """Whether the kernel is what has just killed the process."""
        count = _count(self._counter)
        explained, since = self._well
        if count <= explained:
            return False
        try:
            with take_lock(self._slot.path(_CLAIM.name + ".lock"), 2, time.sleep):
                latest = _CLAIM.read(self._slot.root)
                if latest and latest["counter"] == self._counter and since <= latest["time"] <= time.time():
                    explained = max(explained, latest["count"])
                if count > explained:
                    _CLAIM.write(
                        self._slot.root, {"counter": self._counter, "count": explained + 1, "time": time.time()}
                    )
        except (OSError, Refusal):
            pass  # a full disk must not take the supervisor down
        return count > explained


def note_kill(folder: str, outcome: str) -> None:
    """For the followers of the latest run. It outlasts the entity, since a run may be collected much later."""
    try:
        baseline = USAGE_BASELINE.read(folder)
        if baseline and "run" in baseline:
            seconds = round(time.time() - baseline["began"], 3)
            kill: Kill = {"run": baseline["run"], "seconds": seconds, "outcome": outcome}
            _KILLS.write(folder, {"kills": [*noted_kills(folder), kill][-KEPT_KILLS:]})
    except (OSError, Refusal):
        pass  # a full disk must not take the supervisor down


def noted_kills(folder: str) -> list[Kill]:
    record = _KILLS.read(folder)
    return record["kills"] if record else []


def _find_counter() -> str:
    """The file that counts kills: the nearest cgroup's, or else the machine's."""
    for line in processes.read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            top = f"{_CGROUPS}/memory"
            name = "memory.oom_control"
        elif not controllers:
            top = _CGROUPS
            name = "memory.events"
        else:
            continue
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts), -1, -1):  # a container sees its own cgroup as the top one
            counter = os.path.join(top, *parts[:depth], name)
            if b"oom_kill " in processes.read(counter):
                return counter
    return "/proc/vmstat"


def _count(counter: str) -> int:
    for line in processes.read(counter).splitlines():
        if line.startswith(b"oom_kill "):
            return int(line.split()[1])
    return 0


def _is_dying(process: Identity | None) -> bool:
    """Whether it or a child of it has been sent SIGKILL. A large process takes seconds to free its memory."""
    family = processes.family([process] if process else [], tokens=[])
    for pid, _ in family:
        pending = processes.read(f"/proc/{pid}/status").partition(b"ShdPnd:")[2].split()
        if not pending or int(pending[0], 16) & 1 << (signal.SIGKILL - 1):
            return True
    return not family
