"""Run one command on many devices at once, and hear each line as it comes."""

import codecs
import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Literal

from orchestrator.agent import execution
from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.connection import LEASE_SECONDS, SILENCE_SECONDS, Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, Remark, attempt
from orchestrator.tabular import Tabular
from orchestrator.wording import count

KEPT_CHARACTERS = 8 << 20  # of the end of each stream
LINE_CHARACTERS = 64 << 10  # a longer line is heard in parts
Stream = Literal["stdout", "stderr"]


@dataclass(frozen=True)
class OutputLine:
    device: str
    stream: Stream
    text: str


Listener = Callable[[OutputLine], None]


@dataclass(frozen=True)
class CommandResult:
    device: str
    exit_code: int | None  # None if the device was not reached, or was lost
    stdout: str
    stderr: str
    truncated: bool  # whether the start of the output is missing
    error: Cause | None


@dataclass(frozen=True)
class Execution(Tabular):
    devices: dict[str, CommandResult]

    @property
    def ok(self) -> bool:
        return not any(each.error for each in self.devices.values())

    def failure(self) -> DeviceErrors | None:
        errors = {name: each.error for name, each in self.devices.items() if each.error}
        if not errors:
            return None
        well = [(name, Remark("it exited with status 0")) for name in self.devices if name not in errors]
        summary = f"the command failed on {len(errors)} of {count(len(self.devices), 'device')}"
        has_failed_there = any(self.devices[name].exit_code is not None for name in errors)
        return DeviceErrors(summary, [*errors.items(), *well], "command_failed" if has_failed_there else "unreachable")

    def rows(self) -> tuple[str, list[dict[str, object]]]:
        succeeded = sum(not each.error for each in self.devices.values())
        return f"{succeeded} of {len(self.devices)} succeeded", [asdict(each) for each in self.devices.values()]

    def to_json(self) -> dict[str, object]:
        failure = self.failure()
        outcome = failure.to_json() if failure else {"ok": True}
        return outcome | {"devices": [asdict(each) for each in self.devices.values()]}


class Transcript:
    """One stream of one device. It passes each line on once that is whole, and keeps the end of the text."""

    def __init__(self, device: str, stream: Stream, on_line: Listener) -> None:
        self.is_truncated = False
        self._device = device
        self._stream = stream
        self._on_line = on_line
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._unfinished = ""
        self._kept: deque[str] = deque()
        self._kept_size = 0

    @property
    def text(self) -> str:
        return "".join(self._kept)

    def add(self, output: bytes, is_last: bool) -> None:
        text = self._decoder.decode(output, is_last)
        self._keep(text)
        *lines, self._unfinished = (self._unfinished + text).split("\n")
        if self._unfinished and (is_last or len(self._unfinished) > LINE_CHARACTERS):
            lines.append(self._unfinished)
            self._unfinished = ""
        for line in lines:
            self._on_line(OutputLine(self._device, self._stream, line))

    def _keep(self, text: str) -> None:
        if text:
            self._kept.append(text)
            self._kept_size += len(text)
        while self._kept_size > KEPT_CHARACTERS:
            self._kept_size -= len(self._kept.popleft())
            self.is_truncated = True


class _DeviceCommand:
    def __init__(self, device: str, on_line: Listener, stopping: threading.Event) -> None:
        self._device = device
        self._stopping = stopping
        self._stdout = Transcript(device, "stdout", on_line)
        self._stderr = Transcript(device, "stderr", on_line)
        self._exit_code: int | None = None
        self._running = threading.Lock()  # held for as long as the command may run on the device
        self._is_abandoned = False

    def run(self, connection: Connection, command: Sequence[str], seconds: float) -> None:
        """Raises DeployError unless the command succeeds."""
        with self._running:
            if self._stopping.is_set():
                return
            self._is_abandoned = True
            refusal = connection.call(execution.start, command=list(command), lease_seconds=LEASE_SECONDS)
            is_overdue = not refusal and self._follow(connection, time.monotonic() + seconds)
            self._is_abandoned = False
        if refusal:
            self._exit_code = refusal["exit_code"]
            fix = "Check its name and the login's PATH. No shell reads the command: for one, use sh -c '...'."
            raise DeployError(refusal["cause"], "command_failed", fix)
        if is_overdue:
            raise DeployError(f"it was stopped after {seconds:g} s", "command_failed")
        if self._exit_code:
            raise DeployError(f"it exited with status {self._exit_code}", "command_failed")

    def has_ended(self) -> bool:
        """Waits for that, once it has been told to stop."""
        if not self._running.acquire(timeout=SILENCE_SECONDS):
            return False
        self._running.release()
        return not self._is_abandoned

    def result(self, error: Cause | None) -> CommandResult:
        is_truncated = self._stdout.is_truncated or self._stderr.is_truncated
        return CommandResult(self._device, self._exit_code, self._stdout.text, self._stderr.text, is_truncated, error)

    def _follow(self, connection: Connection, deadline: float) -> bool:
        """Returns whether it had to be stopped."""
        is_stopped = False
        while self._exit_code is None:
            if not is_stopped and (self._stopping.is_set() or time.monotonic() > deadline):
                connection.call(execution.stop)
                is_stopped = True
            try:
                progress = connection.call(execution.follow)
            except DeployError:
                self._hear(b"", b"", is_last=True)
                raise
            self._exit_code = progress["exit_code"]
            output, split = progress["output"], progress["stdout_size"]
            self._hear(output[:split], output[split:], is_last=self._exit_code is not None)
        return is_stopped

    def _hear(self, stdout: bytes, stderr: bytes, is_last: bool) -> None:
        self._stdout.add(stdout, is_last)
        self._stderr.add(stderr, is_last)


def execute(
    fleet: Fleet, command: Sequence[str], seconds: float | None, on_line: Listener | None, events: Events
) -> Execution:
    """Each device starts as soon as it is reached. Ctrl-C, or a failure of `on_line`, stops the command on all."""
    stopping = threading.Event()
    hearing = threading.Lock()
    listener_failures: list[Exception] = []

    def hear(line: OutputLine) -> None:
        with hearing:
            try:
                if on_line and not listener_failures:
                    on_line(line)
            except Exception as failure:
                listener_failures.append(failure)
                stopping.set()

    commands = {name: _DeviceCommand(name, hear, stopping) for name in fleet.hosts}

    def run_on(name: str) -> None:
        with contextlib.closing(fleet.connect(fleet.hosts[name])) as connection:
            commands[name].run(connection, command, math.inf if seconds is None else seconds)

    try:
        _, errors = attempt(commands, run_on)
    except BaseException:
        stopping.set()
        ended, _ = attempt(commands, lambda name: commands[name].has_ended())
        for name in (name for name, has_ended in ended.items() if not has_ended):
            events.warning(f"{name} did not confirm that the command has stopped. Check it there")
        raise
    if listener_failures:
        raise listener_failures[0]
    return Execution({name: each.result(errors.get(name)) for name, each in commands.items()})
