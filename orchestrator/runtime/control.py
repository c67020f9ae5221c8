"""A socket in the entity's private folder, through which the agent asks questions: one line of JSON each way."""

import contextlib
import json
import socket
import socketserver
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

ENTITY_SOCKET = "control.sock"
QUESTION_SECONDS = 10
BEAT_SECONDS = 1


def worker_socket(worker: str) -> str:
    """A worker has one of its own, beside its client's."""
    return f"worker.{worker}"


def serve_control(
    operations: Mapping[str, Callable[..., object]], path: str = ENTITY_SOCKET, lengthy: Collection[str] = ()
) -> None:
    """The `lengthy` operations may wait for the disk, and the asker then waits with them."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = QUESTION_SECONDS

        def handle(self) -> None:
            with contextlib.suppress(ConnectionError, TimeoutError):  # the asker gave up
                if line := self.rfile.readline():
                    question = json.loads(line)
                    name = question.pop("operation")
                    with _beating(self.connection) if name in lengthy else contextlib.nullcontext():
                        answer = operations[name](**question)
                    self.wfile.write(json.dumps(answer).encode() + b"\n")

    Path(path).unlink(missing_ok=True)
    in_background(socketserver.ThreadingUnixStreamServer(path, Handler))


@contextlib.contextmanager
def _beating(connection: socket.socket) -> Iterator[None]:
    """Blanks before the answer mean nothing in JSON, and show the asker that this process lives."""
    is_done = threading.Event()

    def beat() -> None:
        with contextlib.suppress(OSError):  # the asker gave up
            while not is_done.wait(BEAT_SECONDS):
                connection.sendall(b" ")

    beater = threading.Thread(target=beat, daemon=True)
    beater.start()
    try:
        yield
    finally:
        is_done.set()
        beater.join()


def in_background(server: socketserver.ThreadingUnixStreamServer) -> None:
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 3600}, daemon=True).start()


def ask(path: str, operation: str, seconds: float) -> object:
    with socket.socket(socket.AF_UNIX) as control:
        control.settimeout(seconds)
        control.connect(path)
        control.sendall(json.dumps({"operation": operation}).encode() + b"\n")
        return json.loads(control.makefile("rb").readline())
