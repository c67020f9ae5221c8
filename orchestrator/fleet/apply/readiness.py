"""Wait until every entity is ready and every link has worked from the device that dials it."""

import threading
import time

from orchestrator.agent import readiness
from orchestrator.errors import Cause, DeployError
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, Remark, attempt
from orchestrator.protocol.agent_calls import Link, UnreadyEntity

LOADING_SECONDS = 1800  # the longest that loading is waited for, since a disk that has failed looks like a slow one
_SLICE_SECONDS = 0.5

Wanted = dict[str, dict[str, list[Link]]]  # each device's entities, with the links to try for each


class ReadyClock:
    """How long entities have been unready since any was last seen loading, which may take minutes on a slow device."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._began = self._last_loading = time.monotonic()

    @property
    def waited(self) -> float:
        return time.monotonic() - self._last_loading

    def look(self, device: str, entities: list[str], timeout: float) -> None:
        """The device is asked only once half of the `timeout` is gone, which spares the usual start a request."""
        is_due = 0 < timeout / 2 < self.waited and time.monotonic() - self._began < LOADING_SECONDS
        if is_due and self._fleet.connections[device].call(readiness.is_loading, entities):
            self._last_loading = time.monotonic()


def await_ready(wanted: Wanted, fleet: Fleet, timeout: float, fresh: list[str]) -> None:
    """One of the `fresh` that crashes ends the wait at once."""
    clock = ReadyClock(fleet)
    hopeless = threading.Event()

    def wait(device: str) -> list[UnreadyEntity]:
        links = wanted[device]
        own_fresh = [name for name in fresh if name in links]
        while True:
            is_last = hopeless.is_set() or clock.waited > timeout
            try:
                unready = fleet.connections[device].call(readiness.wait, links, own_fresh, _SLICE_SECONDS)
                if unready and not is_last:
                    clock.look(device, [entity["name"] for entity in unready], timeout)
            except DeployError:
                hopeless.set()
                raise
            if any(entity["crashed"] for entity in unready):
                hopeless.set()
                is_last = True
            if is_last or not unready:
                return unready

    results, lost = attempt((device for device, links in wanted.items() if links), wait)
    found = [(device, entity) for device, unready in results.items() for entity in unready]
    if not found and not lost:
        return
    found.sort(key=lambda item: not item[1]["crashed"])  # causes before consequences
    causes = [(device, why_unready(entity) + last_log_lines(entity)) for device, entity in found]
    well = [(device, Remark("all is ready")) for device, unready in results.items() if not unready]
    when = "" if hopeless.is_set() else f" after {timeout:g} s"
    raise DeviceErrors(f"not every entity is ready{when}", [*lost.items(), *causes, *well], "not_ready")


def find_unready(wanted: Wanted, fleet: Fleet) -> tuple[dict[str, list[UnreadyEntity]], dict[str, Cause]]:
    """Each device's entities that do not become ready within a moment, and why other devices did not answer."""

    def look(device: str) -> list[UnreadyEntity]:
        return fleet.connections[device].call(readiness.wait, wanted[device], fresh=[], seconds=_SLICE_SECONDS)

    return attempt((device for device, links in wanted.items() if links), look)


def why_unready(entity: UnreadyEntity) -> str:
    return f"{entity['name']} is not ready: {entity['detail']}"


def last_log_lines(entity: UnreadyEntity) -> str:
    lines = "".join(f"\n      {line}" for line in entity["log"])
    return f". Its last log lines:{lines}" if lines else ""
