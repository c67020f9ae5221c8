"""A socket in the entity's private folder, through which the agent asks questions: one line of JSON each way."""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

ENTITY_SOCKET = "control.sock"


def serve_control(operations: dict[str, Callable[..., Any]], path: str = ENTITY_SOCKET) -> None:
    class Handler(socketserver.StreamRequestHandler):
        timeout = 10

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError, TimeoutError):  # the asker gave up
                if line := self.rfile.readline():
                    question = json.loads(line)
                    answer = operations[question.pop("operation")](**question)
                    self.wfile.write(json.dumps(answer).encode() + b"\n")

    Path(path).unlink(missing_ok=True)
    in_background(socketserver.ThreadingUnixStreamServer(path, Handler))


def in_background(server: socketserver.ThreadingTCPServer | socketserver.ThreadingUnixStreamServer) -> None:
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 3600}, daemon=True).start()


def ask(path: str, operation: str, seconds: float) -> Any:
    with socket.socket(socket.AF_UNIX) as control:
        control.settimeout(seconds)
        control.connect(path)
        control.sendall(json.dumps({"operation": operation}).encode() + b"\n")
        return json.loads(control.makefile("rb").readline())
