"""The processor time and memory of each entity: now, and since a run began."""

from __future__ import annotations

import os
import time

from . import oom, processes
from .records import USAGE_BASELINE, read_state
from .status import describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import EntityReport, UsageReport

    from .records import ProcessState
    from .request import Request

SETTLING_SECONDS = 0.5


class ProcessUsage:
    """Memory is in bytes. Pages that forked workers share count in proportion."""

    def __init__(self, cpu_seconds: float, memory: int, peak_memory: int) -> None:
        self.cpu_seconds = cpu_seconds
        self.memory = memory
        self.peak_memory = peak_memory


def begin(request: Request, run: str) -> None:
    for name in request.slot.entity_names():
        folder = request.slot.entity(name)
        state = read_state(folder)
        spent = {}
        for pid in _family(state):
            _reset_peak(pid)
            spent[str(pid)] = _usage(pid).cpu_seconds
        restarts = state.get("restarts", 0)
        USAGE_BASELINE.write(folder, {"run": run, "began": time.time(), "spent": spent, "restarts": restarts})


def measure(request: Request, run: str) -> UsageReport:
    """After a restart, the figures are those of the new process. There are none once another run has begun."""
    report: UsageReport = {"entities": {}, "oom_kills": []}
    for name in request.slot.entity_names():
        folder = request.slot.entity(name)
        state = _settled_state(request, folder)
        for kill in oom.noted_kills(folder):
            if kill["run"] == run:
                report["oom_kills"].append({"entity": name, "seconds": kill["seconds"], "outcome": kill["outcome"]})
        baseline = USAGE_BASELINE.read(folder)
        usages = {str(pid): _usage(pid) for pid in _family(state)}
        if usages and baseline and baseline.get("run", run) == run:
            spent = sum(max(0, usage.cpu_seconds - baseline["spent"].get(pid, 0)) for pid, usage in usages.items())
            report["entities"][name] = {
                "cpu_seconds": round(spent, 2),
                "peak_memory": sum(usage.peak_memory for usage in usages.values()),
                "restarts": max(0, state["restarts"] - baseline["restarts"]),
                "age": time.time() - state["started"],
            }
    return report


def sample(request: Request) -> list[EntityReport]:
    """Each entity's state, with its processor time so far and its memory now."""
    reports = []
    for name in request.slot.entity_names():
        if report := describe(request.slot, name):
            reports.append(report)
    for report in reports:
        state = read_state(request.slot.entity(report["name"]))
        usages = [_usage(pid) for pid in _family(state)]
        report["cpu_seconds"] = sum(usage.cpu_seconds for usage in usages)
        report["memory"] = sum(usage.memory for usage in usages) or None
    return reports


def _settled_state(request: Request, folder: str) -> ProcessState:
    """A follower can hear of a death a moment before the supervisor has recorded its cause."""
    deadline = time.monotonic() + SETTLING_SECONDS
    while True:
        state = read_state(folder)
        has_died = state.get("process") and not processes.is_alive(state["process"])
        if not has_died or not processes.is_alive(state["supervisor"]) or time.monotonic() > deadline:
            return state
        request.pause(0.01)


def _family(state: ProcessState) -> list[int]:
    process = state.get("process")
    if not process:
        return []
    return [pid for pid, _ in processes.family([process], tokens=[])]


def _reset_peak(pid: int) -> None:
    try:
        with open(f"/proc/{pid}/clear_refs", "w") as file:
            file.write("5")
    except OSError:
        pass  # the peak then counts from the start of the process


def _usage(pid: int) -> ProcessUsage:
    return _usage_from_proc(pid) if processes.HAS_PROC else _usage_from_ps(pid)


def _usage_from_proc(pid: int) -> ProcessUsage:
    user_and_system_ticks = processes.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[11:13]
    seconds = sum(map(int, user_and_system_ticks)) / os.sysconf("SC_CLK_TCK")
    lines = (processes.read(f"/proc/{pid}/status") + processes.read(f"/proc/{pid}/smaps_rollup")).splitlines()
    sizes = {fields[0]: 1024 * int(fields[1]) for fields in map(bytes.split, lines) if fields[-1:] == [b"kB"]}
    memory = sizes.get(b"Pss:", 0)
    freed_since_peak = max(0, sizes.get(b"VmHWM:", 0) - sizes.get(b"Rss:", 0))
    return ProcessUsage(seconds, memory, peak_memory=memory + freed_since_peak)


def _usage_from_ps(pid: int) -> ProcessUsage:
    import subprocess

    output = subprocess.run(["ps", "-o", "time=,rss=", "-p", str(pid)], capture_output=True, timeout=20).stdout
    clock, kilobytes = output.split() or (b"0", b"0")
    seconds = sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(b":"))))
    memory = 1024 * int(kilobytes)
    return ProcessUsage(seconds, memory, peak_memory=memory)
