"""Tell the kernel's out-of-memory kills from any other SIGKILL.

Only root may read whom the kernel killed, but anyone may read how many. So a SIGKILL counts as the kernel's if that
number has risen since the process was last seen well, and no other entity has claimed that rise.
"""

from __future__ import annotations

import os
import signal
import time

from . import processes
from .slot import Refusal, read_record, take_lock, write_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .processes import Identity
    from .slot import Slot

LOOK_SECONDS = 0.5
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # the second is how a shell reports its child's
KILLS_FILE, KEPT_KILLS = "oom-kills.json", 50
_CGROUPS = "/sys/fs/cgroup"


class OomWatch:
    def __init__(self, slot: Slot) -> None:
        """Make it just before the process starts."""
        self._slot, self._counter = slot, _find_counter()
        self._first = _count(self._counter)
        self._well = self._first, time.time()  # the count and the time when the process was last known to be well
        self._latest: tuple[int, float] | None = None
        self._looked = time.monotonic()

    def look(self, process: Identity | None) -> None:
        """It takes two looks to clear a process, since the count rises a moment before the signal is sent."""
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return
        self._looked, now = time.monotonic(), (_count(self._counter), time.time())
        if now[0] != self._well[0] and _is_dying(process):
            self._latest = None
        else:
            self._well, self._latest = self._latest or self._well, now

    def has_seen_any(self) -> bool:
        """Whether the kernel has killed any process here since this one started."""
        return _count(self._counter) > self._first

    def claim(self) -> bool:
        """Whether the kernel is what has just killed the process."""
        count, (explained, since) = _count(self._counter), self._well
        if count <= explained:
            return False
        path = self._slot.path("oom-claim.json")
        try:
            with take_lock(path + ".lock", 2, time.sleep):
                latest = read_record(path)
                if latest.get("counter") == self._counter and since <= latest["time"] <= time.time():
                    explained = max(explained, latest["count"])
                if count > explained:
                    write_record(path, {"counter": self._counter, "count": explained + 1, "time": time.time()})
        except (OSError, Refusal):
            pass  # a full disk must not take the supervisor down
        return count > explained


def note_kill(folder: str, outcome: str) -> None:
    """For the followers of the latest run. It outlasts the entity, since a run may be collected much later."""
    try:
        usage = read_record(os.path.join(folder, "usage.json"))
        if "run" in usage:
            kill = {"run": usage["run"], "seconds": round(time.time() - usage["began"], 3), "outcome": outcome}
            write_record(os.path.join(folder, KILLS_FILE), {"kills": [*noted_kills(folder), kill][-KEPT_KILLS:]})
    except (OSError, Refusal):
        pass  # a full disk must not take the supervisor down


def noted_kills(folder: str) -> list[dict[str, Any]]:
    return list(read_record(os.path.join(folder, KILLS_FILE)).get("kills", []))


def _find_counter() -> str:
    """That of the nearest cgroup, or else the machine's. A container sees its own cgroup as the top one."""
    for line in processes.read("/proc/self/cgroup").decode(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if "memory" in controllers.split(","):
            top, name = f"{_CGROUPS}/memory", "memory.oom_control"
        elif not controllers:
            top, name = _CGROUPS, "memory.events"
        else:
            continue
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts), -1, -1):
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
    family = processes.family([process] if process else [], [])
    for pid, _ in family:
        pending = processes.read(f"/proc/{pid}/status").partition(b"ShdPnd:")[2].split()
        if not pending or int(pending[0], 16) & 1 << (signal.SIGKILL - 1):
            return True
    return not family
