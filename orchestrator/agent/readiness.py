"""Wait until entities are ready, and their links work from this device."""

from __future__ import annotations

import os
import time

from . import processes
from .logs import tail
from .records import read_state
from .status import describe, dial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import Link, UnreadyEntity

    from .request import Request
    from .slot import Slot

LOG_LINES = 20
LOADING_CPU_SECONDS = 60  # A process that has computed for longer is in an endless loop, and not loading.
_SAMPLES = 5
_STATE, _USER_TICKS, _SYSTEM_TICKS = 0, 11, 12  # the fields of /proc/PID/stat, counted from after the name


def wait(request: Request, links: dict[str, list[Link]], fresh: list[str], seconds: float) -> list[UnreadyEntity]:
    """Wait for the entities that `links` names, each with the links to try. Returns those that are not ready.

    It returns early when one has lost its supervisor, or one of the `fresh` has crashed at all.
    """
    start = time.monotonic()
    pending = list(links)
    working: set[tuple[str, int]] = set()
    while True:
        unready = []
        for name in pending:
            request.tick()
            if entity := _check(request.slot, name, links[name], name in fresh, working):
                unready.append(entity)
        waited = time.monotonic() - start
        if not unready or waited >= seconds or any(entity["crashed"] for entity in unready):
            for entity in unready:
                entity["log"] = tail(request.slot.entity(entity["name"]), LOG_LINES)["lines"]
            return unready
        pending = [entity["name"] for entity in unready]
        request.pause(min(0.02, 0.003 + waited / 5))


def is_loading(request: Request, names: list[str]) -> bool:
    """Whether one of these entities is kept from being ready only by the processor or the disk. Only Linux tells."""
    states = [read_state(request.slot.entity(name)) for name in names]
    # One that crashes again and again is always loading.
    roots = [process for state in states if (process := state.get("process")) and not state["restarts"]]
    family = processes.family(roots, tokens=[])
    busy_samples = 0
    for _ in range(_SAMPLES):
        request.pause(0.1)
        busy_samples += any(_is_busy(pid) for pid, _ in family)
    return busy_samples > _SAMPLES / 2


def _is_busy(pid: int) -> bool:
    fields = processes.read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    if not fields or fields[_STATE] not in (b"R", b"D"):  # running, or waiting for the disk
        return False
    return int(fields[_USER_TICKS]) + int(fields[_SYSTEM_TICKS]) < LOADING_CPU_SECONDS * os.sysconf("SC_CLK_TCK")


def _check(
    slot: Slot, name: str, links: list[Link], is_fresh: bool, working: set[tuple[str, int]]
) -> UnreadyEntity | None:
    """None if it is ready. `working` gathers the addresses that have answered, which are not dialled again."""

    def unready(detail: str, crashed: bool) -> UnreadyEntity:
        return {"name": name, "detail": detail, "crashed": crashed, "unready_workers": {}, "log": []}

    report = describe(slot, name)
    if report is None:
        return unready("another command stopped it", crashed=True)
    if is_fresh and report["restarts"]:
        return unready(f"it {read_state(slot.entity(name)).get('exit')}", crashed=True)
    if report["state"] != "ready":
        has_crashed = report["state"] == "dead" or (is_fresh and report["state"] == "restarting")
        entity = unready(report["detail"], crashed=has_crashed)
        entity["unready_workers"] = report["unready_workers"]
        return entity
    for router, host, port in links:
        if (host, port) not in working:
            if failure := dial(host, port):
                return unready(f"its link to {router} at {host}:{port} is down: {failure}", crashed=False)
            working.add((host, port))
    return None
