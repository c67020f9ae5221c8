"""The local transport: the same agent as a child process."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading

from orchestrator.fleet.bootstrap import Launch


class ProcessPipe:
    """A child process whose input and output are one socket. It has a session of its own, so that Ctrl-C spares it."""

    def __init__(self, command: list[str], may_outlive: bool) -> None:
        self._command = command
        self._may_outlive = may_outlive
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        self.socket, self._far_end = socket.socketpair()

    def open(self) -> None:
        # The command line sets this for its own sake, and it must not reach users' code.
        environment = {name: value for name, value in os.environ.items() if name != "PYDANTIC_DISABLE_PLUGINS"}
        with self._far_end:
            end = self._far_end.fileno()
            self._process = subprocess.Popen(
                self._command, stdin=end, stdout=end, stderr=self._errors, env=environment, start_new_session=True
            )

    def unanswered_seconds(self) -> float:
        return 0

    def sendall(self, content: bytes) -> None:
        self.socket.sendall(content)

    def recv(self, size: int) -> bytes:
        return self.socket.recv(size)

    def errors(self) -> str:
        return "" if self._errors.closed else os.pread(self._errors.fileno(), 1 << 16, 0).decode(errors="replace")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        if self._process:
            try:
                self._process.wait(2)
            except subprocess.TimeoutExpired:
                if not self._may_outlive:
                    self._process.kill()
                threading.Thread(target=self._process.wait, daemon=True).start()
        self._errors.close()


def local_pipe(launch: Launch = Launch()) -> ProcessPipe:  # noqa: B008 (it is frozen)
    named = shutil.which(os.path.expanduser(launch.python)) if launch.python else None
    # With the interpreter behind the virtual environment, entities see none of its packages, and outlive its removal.
    python = named or os.path.realpath(sys.executable)
    # It is never killed, since it may be putting the previous release back when the pipe is closed.
    return ProcessPipe([python, *launch.arguments()], may_outlive=True)
