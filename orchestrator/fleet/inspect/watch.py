"""The status over and over, with each entity's load. A silent device holds up neither the view nor the others."""

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from orchestrator.agent import usage
from orchestrator.errors import Cause, DeployError
from orchestrator.fleet.fleet import Fleet, observe
from orchestrator.fleet.inspect.status import Status

RETRY_SECONDS = 10


def watch(fleet: Fleet, read: Callable[[], Status], seconds: float) -> Iterator[Status]:
    ended = threading.Event()
    try:
        for device in fleet.hosts:
            threading.Thread(target=_sample, args=(fleet, device, seconds, ended), daemon=True).start()
        while True:
            yield read()
            time.sleep(seconds)
    finally:
        ended.set()


def _sample(fleet: Fleet, device: str, seconds: float, ended: threading.Event) -> None:
    def mark_unreachable(cause: Cause) -> None:
        fleet.unreachable[device] = cause
        if device in fleet.observations:
            fleet.observations[device] = replace(fleet.observations[device], entities={})

    connection = fleet.connections.get(device)
    sampled = 0.0
    while not ended.is_set():
        try:
            if connection is None:
                if ended.wait(RETRY_SECONDS):
                    return
                connection = fleet.connect(fleet.hosts[device])
                fleet.observations[device] = observe(connection)
            connection.on_silence = lambda: mark_unreachable(Cause("it does not answer", "connection_lost"))
            reports = connection.call(usage.sample)
        except DeployError as error:
            mark_unreachable(error.cause)
            if error.code == "login_refused":  # sshd penalises those who keep trying
                return
            connection = None
            continue
        now = time.monotonic()
        before = fleet.observations[device]
        for report in reports:
            last = before.entities.get(report["name"])
            if last and last.get("memory") and last["pid"] == report["pid"]:  # only a sample has the memory
                report["cpu"] = max(0, report["cpu_seconds"] - last["cpu_seconds"]) / (now - sampled)
        fleet.observations[device] = replace(before, entities={report["name"]: report for report in reports})
        sampled = now
        fleet.unreachable.pop(device, None)
        ended.wait(seconds)
