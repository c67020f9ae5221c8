"""Ask the devices what a run cost them. No run waits long for that, or fails because of it."""

import contextlib
import threading
from typing import Any

from orchestrator.errors import DeployError
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import attempt

MEASURE_SECONDS = 3


def begin_usage(fleet: Fleet) -> None:
    attempt(fleet.connections, lambda device: fleet.connections[device].request("usage.begin"))


def measure_usage(fleet: Fleet) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}

    def ask(device: str) -> None:
        with contextlib.suppress(DeployError, ValueError):  # the fleet may be closed under a silent one
            answer = fleet.connections[device].request("usage.measure")
            found.update({name: {"device": device, **each} for name, each in answer.items()})

    asking = threading.Thread(target=attempt, args=(fleet.connections, ask), daemon=True)
    asking.start()
    asking.join(MEASURE_SECONDS)
    return dict(sorted(found.copy().items()))
