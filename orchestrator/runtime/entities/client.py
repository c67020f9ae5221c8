"""A client imports PyTorch once and forks a process for each worker, so they share its memory but not its lock."""

import time
from typing import NoReturn

from orchestrator.runtime.client.assignments import Assignments
from orchestrator.runtime.client.event_loop import EventLoop
from orchestrator.runtime.client.health_checks import HealthChecks
from orchestrator.runtime.client.proxy_heartbeats import ProxyHeartbeats
from orchestrator.runtime.client.scrapes import Scrapes
from orchestrator.runtime.client.supervised_worker import SupervisedWorker
from orchestrator.runtime.host import Host

BUSY_SECONDS, RESTING_SECONDS = 0.1, 1  # between looks, if nothing happens
PAUSE_SECONDS = 5  # a wait this long means that the whole device or the client was frozen


def main(host: Host) -> NoReturn:
    loop = EventLoop()
    assignments = Assignments(host)
    workers: dict[str, SupervisedWorker] = {}
    Scrapes(host, loop, workers.keys())
    health_checks = HealthChecks(loop)
    proxy_heartbeats = ProxyHeartbeats(host, loop, workers)
    while True:
        # This comes before each answer, so that the client is never ready with the workers of an earlier release.
        _follow(assignments, workers, loop)
        health_checks.answer(workers.values(), own_health={"waiting": assignments.trouble})
        proxy_heartbeats.send_if_due()
        is_at_rest = health_checks.is_at_rest and all(worker.is_at_rest for worker in workers.values())
        before = time.monotonic()
        loop.wait(RESTING_SECONDS if is_at_rest else BUSY_SECONDS)
        if time.monotonic() - before > PAUSE_SECONDS:
            for worker in workers.values():
                worker.forgive_silence()


def _follow(assignments: Assignments, workers: dict[str, SupervisedWorker], loop: EventLoop) -> None:
    wanted = assignments.latest()
    for name in wanted:
        if name not in workers:
            workers[name] = SupervisedWorker(name, loop)
    for name, worker in list(workers.items()):
        worker.follow(wanted.get(name))
        if worker.is_gone:
            del workers[name]
