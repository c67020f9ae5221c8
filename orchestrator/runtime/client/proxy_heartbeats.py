"""Heartbeats in the name of workers that are in a call that holds the interpreter lock.

The client must never open a Zenoh session, so a child of its own sends them. There is one only while it is needed.
It sends only when the client tells it to, so it is silent as soon as the client is.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Mapping

import zenoh

from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.runtime.client.channel import Channel
from orchestrator.runtime.client.event_loop import Child, EventLoop
from orchestrator.runtime.client.reports import LeaderFrame
from orchestrator.runtime.client.supervised_worker import SupervisedWorker
from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.access import key
from orchestrator.runtime.transport.echo import put_urgently
from orchestrator.runtime.transport.endpoint import HEADER, alive_frame
from orchestrator.runtime.transport.network import open_client_session
from orchestrator.runtime.transport.window import Kind

SEND_SECONDS = 0.4
LINGER_SECONDS = 5  # one long step is often followed by another


class ProxyHeartbeats:
    """The client's side."""

    def __init__(self, host: Host, loop: EventLoop, workers: Mapping[str, SupervisedWorker]) -> None:
        self._host = host
        self._loop = loop
        self._workers = workers
        self._sender: tuple[Child, Channel] | None = None
        self._sent = self._needed = 0.0

    def send_if_due(self) -> None:
        now = time.monotonic()
        names = [name for name, worker in self._workers.items() if worker.needs_proxy]
        if now - self._sent < SEND_SECONDS or not (names or self._sender):
            return
        self._sent = now
        if names:
            self._needed = now
        if self._sender is None:
            with contextlib.suppress(OSError):  # it tries again at the next turn
                self._sender = self._loop.fork_with_channel(self._run_sender, self._on_line, self._on_exit)
        if self._sender:
            child, channel = self._sender
            channel.send(" ".join(names))
            if now - self._needed > LINGER_SECONDS:
                child.kill()

    def _run_sender(self, client: socket.socket) -> None:
        _Sender(self._host, client).serve()

    def _on_line(self, line: str) -> None:
        frame = LeaderFrame.decode(line)
        if worker := self._workers.get(frame.worker):
            worker.on_leader_frame(frame)

    def _on_exit(self, code: int) -> None:
        self._sender = None


class _Sender:
    """The child's side. It also overhears the main server, since the worker cannot notice that its phase has ended."""

    def __init__(self, host: Host, client: socket.socket) -> None:
        self._client = client
        self._session = open_client_session(host)
        self._subscribers: dict[str, zenoh.Subscriber[None]] = {}
        self._sending = threading.Lock()

    def serve(self) -> None:
        partial = b""
        while received := self._client.recv(1 << 20):
            *lines, partial = (partial + received).split(b"\n")
            if lines:
                self._stand_in_for(set(lines[-1].decode().split()))  # the earlier lines are out of date

    def _stand_in_for(self, workers: set[str]) -> None:
        for worker in workers:
            put_urgently(self._session, key(MAIN_SERVER, worker), alive_frame())
        for worker in workers - self._subscribers.keys():
            self._subscribers[worker] = self._session.declare_subscriber(key(worker, MAIN_SERVER), self._overhear)
        for worker in self._subscribers.keys() - workers:
            self._subscribers.pop(worker).undeclare()  # type: ignore[no-untyped-call]

    def _overhear(self, sample: zenoh.Sample) -> None:
        raw = sample.payload.to_bytes()
        if len(raw) < HEADER.size:
            return
        kind, conversation, _, _, generation = HEADER.unpack_from(raw)
        if kind in (Kind.PING, Kind.END):
            _, worker, _ = str(sample.key_expr).split("/")
            with self._sending:
                self._client.sendall(LeaderFrame(worker, conversation, generation, is_end=kind == Kind.END).encode())
