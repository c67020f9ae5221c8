"""A command of the operator's own, for `deploy exec`. An agent runs one at a time, and the command ends with it."""

from __future__ import annotations

import os
import select
import signal
import time

from . import processes, serve
from .request import set_lease
from .slot import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from .processes import Identity
    from .request import Request

    class Progress(TypedDict):
        output: bytes  # what it wrote to stdout, and then what it wrote to stderr
        stdout_size: int
        exit_code: int | None  # None until it has ended and all its output has been given

    class NotStarted(TypedDict):
        exit_code: int
        cause: str


DEVICE_VARIABLE = "DEPLOY_DEVICE"
WAIT_SECONDS = 0.25  # for output, in one call
LINGER_SECONDS = 1  # for the rest of the output, if a background process keeps the pipes open
READ_BYTES = 1 << 20  # no pipe holds more
NOT_FOUND, NOT_RUNNABLE, SIGNALLED = 127, 126, 128  # as a shell reports them


class Execution:
    def __init__(self, command: list[str], folder: str, device: str) -> None:
        import subprocess

        self._token = os.urandom(16).hex()
        environment = {"PYTHONUNBUFFERED": "1", **os.environ, DEVICE_VARIABLE: device, processes.TOKEN: self._token}
        private = os.umask(serve.login_umask)
        try:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        finally:
            os.umask(private)
        assert self._process.stdout and self._process.stderr
        self._stdout = self._process.stdout.fileno()
        self._stderr = self._process.stderr.fileno()
        self._open_pipes = [self._stdout, self._stderr]
        self._ended_at: float | None = None
        identity = processes.identify(self._process.pid)
        self._roots = [identity] if identity else []
        self._guard = self._fork_guard()

    def progress(self) -> Progress:
        deadline = time.monotonic() + WAIT_SECONDS
        while not self._open_pipes and self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.01)
        code = self._process.poll()  # asked before the output is read, so that an ended command's is whole
        output = {self._stdout: b"", self._stderr: b""}
        for pipe in select.select(self._open_pipes, [], [], WAIT_SECONDS if self._open_pipes else 0)[0]:
            output[pipe] = os.read(pipe, READ_BYTES)
            if not output[pipe]:
                self._open_pipes.remove(pipe)
        exit_code = None
        if code is not None:
            self._ended_at = self._ended_at or time.monotonic()
            if not self._open_pipes or time.monotonic() - self._ended_at > LINGER_SECONDS:
                exit_code = code if code >= 0 else SIGNALLED - code
        stdout = output[self._stdout]
        return {"output": stdout + output[self._stderr], "stdout_size": len(stdout), "exit_code": exit_code}

    def end(self, request: Request) -> set[Identity]:
        """Returns the processes that would not end."""
        return processes.end(self._roots, [self._token], request.pause)

    def dismiss_guard(self) -> None:
        """What a finished command has left in the background stays, as it does after `ssh`."""
        os.kill(self._guard, signal.SIGKILL)
        os.waitpid(self._guard, 0)

    def _fork_guard(self) -> int:
        """A process that ends the command as soon as this agent is gone, even if the agent was killed."""
        reader, _held_until_the_agent_ends = os.pipe()
        if pid := os.fork():
            os.close(reader)
            return pid
        try:
            os.setsid()
            null = os.open(os.devnull, os.O_WRONLY)
            os.dup2(reader, 0)
            os.dup2(null, 1)
            os.dup2(null, 2)
            os.closerange(3, 4096)
            os.read(0, 1)
            processes.end(self._roots, [self._token], time.sleep)
        finally:
            os._exit(0)


_current: Execution | None = None


def working_folder(request: Request) -> str:
    """The login's home. The devices that are simulated on the operator's machine each have a folder in its place."""
    if request.slot.realm != "local":
        home = os.path.expanduser("~")
        return home if os.path.isdir(home) else "/"
    folder = request.slot.path("home")
    os.makedirs(folder, exist_ok=True)
    return folder


def start(request: Request, command: list[str], lease_seconds: int) -> NotStarted | None:
    """After `lease_seconds` without a word from the operator, the command is ended."""
    global _current
    folder = working_folder(request)
    try:
        _current = Execution(command, folder, request.slot.device)
    except OSError as error:
        exit_code = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_RUNNABLE
        return {"exit_code": exit_code, "cause": f"cannot run {command[0]}: {error.strerror}"}
    set_lease(lease_seconds)
    return None


def follow(request: Request) -> Progress:
    assert _current
    progress = _current.progress()
    if progress["exit_code"] is not None:
        _current.dismiss_guard()
    return progress


def stop(request: Request) -> None:
    """End the command and all that it has started. `follow` then gives the rest of its output."""
    assert _current
    if survivors := _current.end(request):
        pids = ", ".join(str(pid) for pid, _ in sorted(survivors))
        raise Refusal(f"process {pids} outlived SIGKILL. It may belong to another user: check it.", "not_stopped")
