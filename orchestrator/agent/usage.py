"""The processor time and memory of each entity: now, and since a run began."""

from __future__ import annotations

import os
import time

from . import oom, processes
from .slot import read_record, write_record
from .status import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .request import Request

SETTLING_SECONDS = 0.5


def begin(request: Request, run: str) -> None:
    for name in request.slot.entity_names():
        state = read_record(request.slot.path("entities", name, "state.json"))
        spent = {}
        for pid in _family(state):
            try:
                with open(f"/proc/{pid}/clear_refs", "w") as file:
                    file.write("5")  # starts the peak afresh
            except OSError:
                pass
            spent[str(pid)] = _usage(pid)[0]
        start = {"run": run, "began": time.time(), "spent": spent, "restarts": state.get("restarts", 0)}
        write_record(request.slot.path("entities", name, "usage.json"), start)


def measure(request: Request, run: str) -> dict[str, Any]:
    """After a restart, the figures are those of the new process. There are none once another run has begun."""
    found, kills = {}, []
    for name in request.slot.entity_names():
        folder = request.slot.path("entities", name)
        state, start = _settled_state(request, folder), read_record(os.path.join(folder, "usage.json"))
        for kill in oom.noted_kills(folder):
            if kill["run"] == run:
                kills.append({"entity": name, "seconds": kill["seconds"], "outcome": kill["outcome"]})
        usages = {str(pid): _usage(pid) for pid in _family(state)}
        if usages and start and start.get("run", run) == run:
            found[name] = {
                "cpu_seconds": round(sum(max(0, x[0] - start["spent"].get(pid, 0)) for pid, x in usages.items()), 2),
                "peak_memory": sum(peak for _, peak, _ in usages.values()),
                "restarts": max(0, state["restarts"] - start["restarts"]),
                "age": time.time() - state["started"],
            }
    return {"entities": found, "oom_kills": kills}


def _settled_state(request: Request, folder: str) -> dict[str, Any]:
    """A follower can hear of a death a moment before the supervisor has recorded its cause."""
    deadline = time.monotonic() + SETTLING_SECONDS
    while True:
        state = read_record(os.path.join(folder, "state.json"))
        has_died = state.get("process") and not processes.is_alive(state["process"])
        if not has_died or not processes.is_alive(state["supervisor"]) or time.monotonic() > deadline:
            return state
        request.pause(0.01)


def sample(request: Request) -> list[dict[str, Any]]:
    """Each entity's state, with its processor time so far and its memory now."""
    looks = [look for look in (describe(request.slot, name) for name in request.slot.entity_names()) if look]
    for look in looks:
        usages = [*map(_usage, _family(read_record(request.slot.path("entities", look["name"], "state.json"))))]
        look.update(cpu_seconds=sum(each[0] for each in usages), memory=sum(each[2] for each in usages) or None)
    return looks


def _family(state: dict[str, Any]) -> list[int]:
    return [pid for pid, _ in processes.family([tuple(state["process"])], [])] if state.get("process") else []


def _usage(pid: int) -> tuple[float, int, int]:
    """Seconds, and bytes at the peak and now. Pages that forked workers share count in proportion."""
    if not processes.HAS_PROC:
        import subprocess

        clock, size = subprocess.run(
            ["ps", "-o", "time=,rss=", "-p", str(pid)], capture_output=True, timeout=20
        ).stdout.split() or (b"0", b"0")
        seconds = sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(b":"))))
        return seconds, int(size) << 10, int(size) << 10
    ticks = processes.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[11:13]
    lines = (processes.read(f"/proc/{pid}/status") + processes.read(f"/proc/{pid}/smaps_rollup")).splitlines()
    sizes = {fields[0]: int(fields[1]) for fields in map(bytes.split, lines) if fields[-1:] == [b"kB"]}
    now = sizes.get(b"Pss:", 0)
    peak = now + max(0, sizes.get(b"VmHWM:", 0) - sizes.get(b"Rss:", 0))
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK"), peak << 10, now << 10
