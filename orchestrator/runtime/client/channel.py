"""Lines of text on a socket, for a process that has only one thread and so must never wait for a peer."""

import contextlib
import socket


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.socket = connection
        self.has_ended = False
        self._partial = b""

    def send(self, line: str) -> None:
        """The line is dropped if the peer has gone, or has long stopped reading."""
        with contextlib.suppress(OSError):
            self.socket.send(line.encode() + b"\n")

    def receive(self) -> list[str]:
        """The whole lines that have come."""
        try:
            received = self.socket.recv(1 << 16)
        except BlockingIOError:
            return []
        except OSError:
            received = b""
        self.has_ended = not received
        *lines, self._partial = (self._partial + received).split(b"\n")
        return [line.decode(errors="replace") for line in lines]
