"""Wait until entities are ready, and their links work from this device."""

from __future__ import annotations

import time

from .logs import tail
from .records import read_state
from .status import describe, dial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import Link, UnreadyEntity

    from .request import Request
    from .slot import Slot

LOG_LINES = 20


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
        request.pause(min(0.05, 0.003 + waited / 5))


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
