"""One channel to one device's agent. A call may take any time, as long as the device is heard and makes progress."""

import contextlib
import json
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from orchestrator.agent.request import MARK, STALL_SECONDS, Request
from orchestrator.compiler.output.files import File
from orchestrator.errors import DeployError
from orchestrator.fleet.bootstrap import packed_agent

if TYPE_CHECKING:
    from orchestrator.agent.serve import Header

P = ParamSpec("P")
R = TypeVar("R")
AgentCall = Callable[Concatenate[Request, P], R]  # a function of the agent, with its arguments and its result

SILENCE_SECONDS = 30
NOTICE_SECONDS = 4
LEASE_SECONDS = 45  # a device frees its lock after so long without a word from us
CHUNK = 256 << 10
_KEEPALIVES_PER_LEASE = 9
_SMALL_REQUEST = 32 << 10  # Every pipe takes so many bytes without blocking.
_MAX_BANNER = 1 << 20  # how much a login script may print
_MAX_REPLY = 1 << 30


class Unreachable(DeployError):
    """The connection failed, as opposed to the device refusing a request."""


class Pipe(Protocol):
    """A byte stream to a python3 on the device. `open` keeps its own deadlines. `close` may come from any thread, and
    ends any blocked call. After the first `sendall`, one thread may send while another receives."""

    def open(self) -> None: ...
    def unanswered_seconds(self) -> float: ...  # how long `open` has waited for a first sign of the host
    def sendall(self, content: bytes) -> None: ...
    def recv(self, size: int) -> bytes: ...
    def errors(self) -> str: ...
    def close(self) -> None: ...


@dataclass(frozen=True)
class Call(Generic[R]):
    function: Callable[..., R]
    positional: Sequence[object]
    named: Mapping[str, object]
    device: str
    files: Sequence[File] = ()
    on_sent: Callable[[int], None] = lambda size: None

    @property
    def operation(self) -> str:
        """The name by which the agent finds the function, such as `lifecycle.stop`."""
        return f"{self.function.__module__.rpartition('.')[2]}.{self.function.__name__}"


class Connection:
    def __init__(self, pipe: Pipe, realm: str, cluster: str, device: str) -> None:
        self.device = device
        self.on_silence: Callable[[], None] | None = None  # called once in each silence of NOTICE_SECONDS
        self.is_lost = False
        self._pipe = pipe
        self._place = realm, cluster
        self._buffer = bytearray()
        self._has_answered = False
        self._has_timed_out = False
        self._has_stalled = False
        self._last_progress: float | None = None  # None while nothing is awaited
        self._turn = threading.Lock()  # one call at a time
        self._sending = threading.Lock()  # A keepalive must not fall within a request.
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()
        threading.Thread(target=self._keep_alive, daemon=True).start()

    def open(self) -> None:
        self._pipe.open()
        self._packed_agent = packed_agent()

    def unanswered_seconds(self) -> float:
        return self._pipe.unanswered_seconds()

    def call(self, function: AgentCall[P, R], /, *arguments: P.args, **named: P.kwargs) -> R:
        """Run one of the agent's functions on the device, as in `connection.call(lifecycle.stop, names=None)`."""
        return self._exchange(Call(function, arguments, named, self.device))

    def call_as(self, device: str, function: AgentCall[P, R], /, *arguments: P.args, **named: P.kwargs) -> R:
        """The same, under another device name that this cluster has used on the same machine."""
        return self._exchange(Call(function, arguments, named, device))

    def upload(
        self,
        files: Sequence[File],
        on_sent: Callable[[int], None],
        function: AgentCall[P, R],
        /,
        *arguments: P.args,
        **named: P.kwargs,
    ) -> R:
        """The same, with the content of `files` attached. `on_sent` hears the size of each chunk."""
        return self._exchange(Call(function, arguments, named, self.device, files, on_sent))

    def _exchange(self, call: Call[R]) -> R:
        header: Header = {
            "operation": call.operation,
            "slot": [*self._place, call.device],
            "positional": list(call.positional),
            "named": dict(call.named),
            "size": sum(file.size for file in call.files),
        }
        line = json.dumps(header).encode() + b"\n"
        with self._turn:
            self._last_progress = time.monotonic()
            try:
                if len(line) + header["size"] > _SMALL_REQUEST:
                    return self._send_while_listening(line, call)
                with self._sending:
                    self._send(self._preamble() + line)
                    self._send_files(call.files, call.on_sent)
                return self._result(call)
            except (OSError, EOFError):
                self.is_lost = True
                raise self._lost(f"in the step {call.operation}") from None
            finally:
                self._last_progress = None

    def _preamble(self) -> bytes:
        return b"" if self._has_answered else self._packed_agent

    def _send_while_listening(self, line: bytes, call: Call[R]) -> R:
        """A send can block for long on a slow link or a slow disk, and then only the device's beats show life."""
        outcomes: queue.SimpleQueue[R | Exception] = queue.SimpleQueue()

        def listen() -> None:
            try:
                outcomes.put(self._result(call))
            except Exception as error:
                outcomes.put(error)

        with self._sending:
            self._send(self._preamble())
            threading.Thread(target=listen, daemon=True).start()
            self._send(line)
            self._send_files(call.files, call.on_sent)
        outcome = outcomes.get()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        self._closed.set()
        self._pipe.close()

    def _send(self, content: bytes) -> None:
        """In chunks, so that a slow link is not taken for a silent device."""
        for start in range(0, len(content), CHUNK):
            self._pipe.sendall(content[start : start + CHUNK])
            self._last_progress = time.monotonic()

    def _send_files(self, files: Sequence[File], on_sent: Callable[[int], None]) -> None:
        try:
            for chunk in _chunks(files):
                self._send(chunk)
                on_sent(len(chunk))
        except DeployError:
            # The agent would take the next call for the rest of the files.
            self.is_lost = True
            self.close()
            raise

    def _result(self, call: Call[R]) -> R:
        while True:
            self._read_through(MARK, _MAX_BANNER)
            self._has_answered = True
            reply = json.loads(self._read_through(b"\n", _MAX_REPLY))
            if "stalled" not in reply:
                break
            if reply["stalled"] > STALL_SECONDS:
                self._has_stalled = True
                self.close()
                raise EOFError
        if "error" in reply:
            raise DeployError(reply["error"], reply["code"])
        while len(self._buffer) < reply["size"]:
            self._fill()
        if "attached_as" in reply:
            reply["result"][reply["attached_as"]] = self._consume(reply["size"])
        # It needs no check: the device runs the very function that was passed, sent over this connection.
        result: R = reply["result"]
        return result

    def _read_through(self, end: bytes, limit: int) -> bytes:
        searched = 0
        while (index := self._buffer.find(end, searched)) < 0:
            searched = max(0, len(self._buffer) - len(end))
            if searched > limit:
                raise Unreachable("it prints without end", "unreachable", "Check what its login scripts print.")
            self._fill()
        return self._consume(index + len(end))

    def _fill(self) -> None:
        if not (content := self._pipe.recv(CHUNK)):
            raise EOFError
        self._buffer += content
        self._last_progress = time.monotonic()

    def _consume(self, size: int) -> bytes:
        content = bytes(self._buffer[:size])
        del self._buffer[:size]
        return content

    def _lost(self, when: str) -> Unreachable:
        if self._has_stalled:
            cause = f"it answers, but has made no progress for {STALL_SECONDS} s {when}"
            return Unreachable(cause, "connection_lost", "Check its disk, and try again.")
        if self._has_timed_out:
            fix = "Check its power and network, and try again."
            return Unreachable(f"no answer for {SILENCE_SECONDS} s {when}", "connection_lost", fix)
        said = "\n    ".join(self._pipe.errors().strip().splitlines()[-15:])
        if not self._has_answered:
            said = said or self._buffer[-500:].decode(errors="replace").strip() or "it said nothing"
            fix = "A device needs python3 on its login's PATH, or a Python that works in its key `python`."
            return Unreachable(f"Python did not start there: {said}\n", "no_python", fix)
        last_words = f". It said:\n    {said}" if said else ""
        return Unreachable(f"the connection closed {when}{last_words}", "connection_lost", "Try again.")

    def _watch(self) -> None:
        # paramiko has waits without a limit, and closing the transport is what ends them all.
        noticed = None
        while not self._closed.wait(0.5):
            last_progress = self._last_progress
            silence = time.monotonic() - last_progress if last_progress else 0
            if silence > NOTICE_SECONDS and self.on_silence and noticed != last_progress:
                noticed = last_progress
                self.on_silence()
            if silence > SILENCE_SECONDS:
                self._has_timed_out = True
                self.close()

    def _keep_alive(self) -> None:
        """It goes on during a call, whose work or reply may take longer than the lease."""
        while not self._closed.wait(LEASE_SECONDS / _KEEPALIVES_PER_LEASE):
            if self._has_answered and not self.is_lost:
                self._send_keepalive()

    def _send_keepalive(self) -> None:
        with self._sending, contextlib.suppress(OSError, EOFError):  # the next call finds that out
            self._pipe.sendall(b"\n")


def _chunks(files: Sequence[File]) -> Iterator[bytes]:
    """Small files travel together."""
    pending: list[bytes] = []
    size = 0
    for file in files:
        pieces = _read(file.source, file.size) if isinstance(file.source, Path) else [file.source]
        for piece in pieces:
            pending.append(piece)
            size += len(piece)
            if size >= CHUNK:
                yield b"".join(pending)
                pending.clear()
                size = 0
    if pending:
        yield b"".join(pending)


def _read(path: Path, size: int) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            for start in range(0, size, CHUNK):
                wanted = min(CHUNK, size - start)
                yield file.read(wanted).ljust(wanted, b"\0")  # if the file shrank, the device finds the hash wrong
    except OSError as error:
        raise DeployError(f"cannot read {path}: {error.strerror}. Restore it, and try again.", "file_error") from None
