"""Wait until every entity is ready and every link has worked from the device that dials it."""

import threading
import time

from orchestrator.agent import readiness
from orchestrator.errors import DeployError
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, Remark, attempt
from orchestrator.protocol.agent_calls import Link, UnreadyEntity

_SLICE_SECONDS = 0.5


def await_ready(wanted: dict[str, dict[str, list[Link]]], fleet: Fleet, timeout: float, fresh: list[str]) -> None:
    """`wanted` has each device's entities with their links. One of the `fresh` that crashes ends the wait at once."""
    deadline, hopeless = time.monotonic() + timeout, threading.Event()

    def wait(device: str) -> list[UnreadyEntity]:
        links = wanted[device]
        while True:
            is_last = hopeless.is_set() or time.monotonic() > deadline
            try:
                unready = fleet.connections[device].call(
                    readiness.wait, links=links, fresh=[name for name in fresh if name in links], seconds=_SLICE_SECONDS
                )
            except DeployError:
                hopeless.set()
                raise
            if any(look["crashed"] for look in unready):
                hopeless.set()
                is_last = True
            if is_last or not unready:
                return unready

    results, lost = attempt((device for device, links in wanted.items() if links), wait)
    looks = [(device, look) for device, unready in results.items() for look in unready]
    looks.sort(key=lambda item: not item[1]["crashed"])  # causes before consequences
    if looks or lost:
        when = "" if hopeless.is_set() else f" after {timeout:g} s"
        well = [(device, Remark("all is ready")) for device, unready in results.items() if not unready]
        raise DeviceErrors(
            f"not every entity is ready{when}",
            [*lost.items(), *((device, _explain(look)) for device, look in looks), *well],
            "not_ready",
        )


def _explain(look: UnreadyEntity) -> str:
    log = "".join(f"\n      {line}" for line in look["log"])
    return f"{look['name']} is not ready: {look['detail']}" + (f". Its last log lines:{log}" if log else "")
