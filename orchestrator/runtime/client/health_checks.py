"""The client's control socket. A question about its health goes to all its workers at once."""

import contextlib
import json
import socket
import time
from collections.abc import Collection, Mapping
from pathlib import Path

from orchestrator.protocol.health import Health
from orchestrator.runtime.client.event_loop import EventLoop
from orchestrator.runtime.client.supervised_worker import SupervisedWorker
from orchestrator.runtime.control import ENTITY_SOCKET

ANSWER_SECONDS = 2.5  # the agent waits a little longer


class HealthChecks:
    """Health is the only thing that a client is asked, so any line counts as that question."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop = loop
        self._asked: dict[socket.socket, float] = {}
        Path(ENTITY_SOCKET).unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(ENTITY_SOCKET)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        loop.watch(self._listener, self._accept)

    @property
    def is_at_rest(self) -> bool:
        return not self._asked

    def answer(self, workers: Collection[SupervisedWorker], own_health: Health) -> None:
        """Answer each question that can be answered by now."""
        for connection, asked in list(self._asked.items()):
            is_overdue = time.monotonic() - asked > ANSWER_SECONDS
            answers = {}
            for worker in workers:
                if (health := worker.health(since=asked)) is not None:
                    answers[worker.name] = health
                elif is_overdue:
                    answers[worker.name] = worker.health_without_answer()
                else:
                    worker.ask_health()
            if len(answers) == len(workers):
                with contextlib.suppress(OSError):  # the asker gave up
                    connection.sendall(json.dumps(_combined(own_health, answers)).encode() + b"\n")
                self._loop.close(connection)
                del self._asked[connection]

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            connection, _ = self._listener.accept()
            self._loop.watch_lines(connection, lambda _: self._asked.update({connection: time.monotonic()}))


def _combined(own: Health, workers: Mapping[str, Health]) -> Health:
    health = _worst([own, *workers.values()])
    if _is_ready(own):
        health["workers"] = {name: each for name, each in workers.items() if not _is_ready(each)}
    return health


def _is_ready(health: Health) -> bool:
    return not (health.get("stuck") or health.get("restarting") or health.get("waiting"))


def _worst(answers: list[Health]) -> Health:
    return {
        "stuck": _summarize([each.get("stuck") for each in answers]),
        "restarting": _summarize([each.get("restarting") for each in answers]),
        "waiting": _summarize([each.get("waiting") for each in answers]),
        "activity": max((each.get("activity") or "" for each in answers), key=len, default=None),
    }


def _summarize(reasons: list[str | None]) -> str | None:
    distinct = list(dict.fromkeys(filter(None, reasons)))
    if len(distinct) > 3:
        distinct[3:] = [f"and {len(distinct) - 3} more"]
    return "; ".join(distinct) or None
