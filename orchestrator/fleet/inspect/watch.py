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
    def mark(cause: Cause) -> None:
        fleet.unreachable[device] = cause
        if device in fleet.observations:
            fleet.observations[device] = replace(fleet.observations[device], entities={})

    connection, then = fleet.connections.get(device), 0.0
    while not ended.is_set():
        try:
            if connection is None:
                if ended.wait(RETRY_SECONDS):
                    return
                connection = fleet.connect(fleet.hosts[device])
                fleet.observations[device] = observe(connection)
            connection.on_silence = lambda: mark(Cause("it does not answer", "connection_lost"))
            looks, now, before = connection.call(usage.sample), time.monotonic(), fleet.observations[device]
        except DeployError as error:
            mark(error.cause)
            if error.code == "login_refused":  # sshd penalises those who keep trying
                return
            connection = None
            continue
        for look in looks:
            if (last := before.entities.get(look["name"])) and last.get("memory") and last["pid"] == look["pid"]:
                look["cpu"] = max(0, look["cpu_seconds"] - last["cpu_seconds"]) / (now - then)
        fleet.observations[device], then = replace(before, entities={look["name"]: look for look in looks}), now
        fleet.unreachable.pop(device, None)
        ended.wait(seconds)
