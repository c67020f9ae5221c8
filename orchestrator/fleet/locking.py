"""A command's claim to be the only one that changes a cluster."""

import getpass
import os
import socket
import time
from collections.abc import Callable

from orchestrator.agent import locks
from orchestrator.agent.request import STALL_SECONDS
from orchestrator.errors import DeployError
from orchestrator.fleet import connection
from orchestrator.fleet.user_interface import UserInterface
from orchestrator.protocol.agent_calls import LockRequest

GRACE_SECONDS = 2  # for a command that has just ended, or that met this one halfway, to let go


class Claim:
    def __init__(self, verb: str, wait: float, events: UserInterface) -> None:
        since = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime())
        self.holder = (
            f"`deploy {verb}` of {getpass.getuser()}@{socket.gethostname()} (pid {os.getpid()}, since {since})"
        )
        self._wait = wait
        self._deadline = time.monotonic() + wait
        self._events = events

    def request(self, seconds: float) -> LockRequest:
        return {"holder": self.holder, "seconds": seconds, "lease_seconds": connection.LEASE_SECONDS}

    def take(self, place: str, attempt: Callable[[float], str | None]) -> None:
        """`attempt` waits so many seconds for the lock, and returns who has it if that was in vain."""
        other = attempt(GRACE_SECONDS)
        if other == locks.ENDING:
            self._events.step(f"Waiting for {place} to clear up after the last command")
            deadline = time.monotonic() + STALL_SECONDS
            while other == locks.ENDING and time.monotonic() < deadline:
                other = attempt(GRACE_SECONDS)
        if other and (left := self._deadline - time.monotonic()) > 0:
            self._events.step(f"Waiting for {other}")
            other = attempt(left)
        if other:
            advice = f"It was not freed in {self._wait:g} s" if self._wait else "To wait for it, pass --wait SECONDS"
            raise DeployError(f"{place} is locked by {other}, so nothing was changed. {advice}.", "locked")

    def take_in_order(self, connections: dict[str, connection.Connection]) -> None:
        """One at a time, so that two commands never wait for each other."""
        for device in sorted(connections):
            self._take_on(connections[device])

    def _take_on(self, channel: connection.Connection) -> None:
        self.take(channel.device, lambda seconds: channel.call(locks.take, **self.request(seconds)))
