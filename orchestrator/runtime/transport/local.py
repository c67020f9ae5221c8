"""Frames between endpoints on one device, over Unix sockets in the login's private folder.

Like the routers, these links never block and may lose a frame, which the conversation then sends again.
"""

import contextlib
import os
import select
import socket
import socketserver
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

from orchestrator.runtime.control import in_background
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.transport.window import RECEIVE_BUDGET

GREETING_SECONDS = 10
BACKLOG_BYTES = 2 * RECEIVE_BUDGET  # more than a window, so only a frozen peer fills it
_LENGTH = struct.Struct("!I")


@dataclass(frozen=True)
class Outage:
    since: float
    cause: str


class LocalLinks:
    def __init__(self, folder: Path, name: str, peers: frozenset[str], deliver: Callable[[str, bytes], None]) -> None:
        self.peers = peers
        self._folder = SocketFolder(folder)
        self._name = name
        self._deliver = deliver
        self._connections = {peer: PeerConnection(self._folder, name, peer) for peer in peers}
        self._inode: int | None = None

    def listen(self) -> None:
        if not self.peers:
            return
        read = self._read

        class Handler(socketserver.StreamRequestHandler):
            timeout = GREETING_SECONDS
            rbufsize = 1 << 16

            def handle(self) -> None:
                with contextlib.suppress(ConnectionError, TimeoutError):  # the peer died, or never said who it is
                    read(self.connection, self.rfile)

        class Server(socketserver.ThreadingUnixStreamServer):
            request_queue_size = socket.SOMAXCONN

        path = self._folder.path / self._name
        try:
            self._folder.open()
            path.unlink(missing_ok=True)
            in_background(Server(self._folder.address(self._name), Handler))
            self._inode = path.stat().st_ino
        except OSError as error:
            raise RuntimeFault(f"cannot listen on {path}: {error.strerror or error}. Check that folder.") from None

    def trouble(self) -> str | None:
        """Why its peers can no longer reach it, if they cannot."""
        path = self._folder.path / self._name
        with contextlib.suppress(OSError):
            if path.stat().st_ino == self._inode:
                return None
        return None if self._inode is None else f"its socket {path} was removed"

    def send(self, peer: str, frame: bytes) -> None:
        self._connections[peer].send(_LENGTH.pack(len(frame)) + frame)

    def forget_outages(self) -> None:
        for connection in self._connections.values():
            connection.outage = None

    def require_reachable(self, seconds: float) -> None:
        """Raises if a peer could not be reached for that long."""
        for peer, connection in self._connections.items():
            if (outage := connection.outage) and time.monotonic() - outage.since > seconds:
                raise RuntimeFault(
                    f"it cannot reach {peer} on its own device, at {self._folder.path / peer}: {outage.cause}. "
                    "What is meant for it never goes by a router. Run `deploy up`, then run again."
                )

    def _read(self, connection: socket.socket, stream: BufferedIOBase) -> None:
        peer = (_next_frame(stream) or b"").decode(errors="replace")
        connection.settimeout(None)  # it is idle between runs, and the kernel ends it when the peer's process ends
        while peer in self.peers and (frame := _next_frame(stream)):
            self._deliver(peer, frame)


class SocketFolder:
    """A socket's address may be only about 100 bytes long, and the folder's path alone may be longer."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._alias: str | None = None

    def open(self) -> None:
        self.path.mkdir(mode=0o700, exist_ok=True)
        if os.path.isdir("/proc/self/fd"):  # a relative path would break if a user's code changed directory
            self._alias = f"/proc/self/fd/{os.open(self.path, os.O_RDONLY)}"

    def address(self, name: str) -> str:
        return f"{self._alias or os.path.relpath(self.path)}/{name}"


class PeerConnection:
    """It is opened on demand, and again after the peer has restarted."""

    def __init__(self, folder: SocketFolder, name: str, peer: str) -> None:
        self.outage: Outage | None = None
        self._folder = folder
        self._peer = peer
        self._greeting = _LENGTH.pack(len(name.encode())) + name.encode()
        self._socket: socket.socket | None = None
        self._backlog = bytearray()  # what the socket had no room for
        self._lock = threading.Condition()
        self._flusher: threading.Thread | None = None

    def send(self, data: bytes) -> None:
        with self._lock:
            if self._backlog:
                if len(self._backlog) < BACKLOG_BYTES:
                    self._backlog += data
                return
            sent = self._write(data) if self._socket else None
            if sent is None and self._connect():
                sent = self._write(data)
            if sent is not None and sent < len(data):
                self._backlog += data[sent:]
                self._wake_flusher()

    def _connect(self) -> bool:
        try:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.setblocking(False)
            self._socket.connect(self._folder.address(self._peer))
            self._socket.sendall(self._greeting)
        except OSError as error:
            self._hang_up()
            since = self.outage.since if self.outage else time.monotonic()
            self.outage = Outage(since, str(error.strerror or error).lower())
            return False
        self.outage = None
        return True

    def _write(self, data: bytes | bytearray) -> int | None:
        """How many bytes the socket took, or None if the peer has gone."""
        assert self._socket
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            self._hang_up()
            return None

    def _hang_up(self) -> None:
        if self._socket:
            self._socket.close()
        self._socket = None
        self._backlog.clear()  # it may start in the middle of a frame

    def _wake_flusher(self) -> None:
        if not self._flusher:
            self._flusher = threading.Thread(target=self._flush_forever, daemon=True)
            self._flusher.start()
        self._lock.notify()

    def _flush_forever(self) -> None:
        while True:
            with self._lock:
                if not self._lock.wait_for(lambda: self._backlog, 3600):
                    continue
                assert self._socket  # while there is a backlog, no other thread touches it
                room = select.poll()
                room.register(self._socket, select.POLLOUT)
            room.poll(1000)
            with self._lock:
                del self._backlog[: self._write(self._backlog) or 0]


def _next_frame(stream: BufferedIOBase) -> bytes | None:
    """None at the end, also if that comes in the middle of a frame."""
    head = stream.read(_LENGTH.size)
    if len(head) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(head)
    frame = stream.read(length)
    return frame if len(frame) == length else None
