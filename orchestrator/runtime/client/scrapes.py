"""The client's metrics port. Each connection gets a process, since a peer may be slow and the client has no threads."""

import contextlib
import functools
import os
import signal
import socket
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from orchestrator.runtime.client.event_loop import Child, EventLoop
from orchestrator.runtime.control import ask, worker_socket
from orchestrator.runtime.host import Host
from orchestrator.runtime.metrics import MetricsPort

MAX_SCRAPES = 8
SCRAPE_SECONDS = 15
ASK_SECONDS = 2.5


class Scrapes:
    def __init__(self, host: Host, loop: EventLoop, workers: Collection[str]) -> None:
        """`workers` is a live view of their names."""
        self._loop = loop
        self._port = MetricsPort(host, functools.partial(_counters, workers), os.getpid())
        self._children: dict[socket.socket, Child] = {}
        self._port.listener.setblocking(False)
        loop.watch(self._port.listener, self._accept)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection, _ = self._port.listener.accept()
            with connection:
                if len(self._children) >= MAX_SCRAPES:  # silent peers must neither fill the device nor keep others out
                    self._children.pop(next(iter(self._children))).kill()
                self._children[connection] = self._loop.fork(
                    lambda: self._answer(connection), lambda _: self._forget(connection)
                )

    def _answer(self, connection: socket.socket) -> None:
        signal.alarm(SCRAPE_SECONDS)
        self._port.answer(connection)

    def _forget(self, connection: socket.socket) -> None:
        self._children.pop(connection, None)


def _counters(workers: Collection[str]) -> dict[str, Counter[str]]:
    with ThreadPoolExecutor(32) as pool:
        answers = dict(zip(workers, pool.map(_ask_counters, workers), strict=True))
    return {worker: Counter(answer) for worker, answer in answers.items() if isinstance(answer, dict)}


def _ask_counters(worker: str) -> object:
    with contextlib.suppress(OSError, ValueError):
        return ask(worker_socket(worker), "counters", ASK_SECONDS)
    return None
