"""One channel to one device's agent. Every wait on it has a deadline."""

import contextlib
import functools
import json
import marshal
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate, Generic, ParamSpec, Protocol, TypeVar

from orchestrator import locations
from orchestrator.agent.request import MARK, Request
from orchestrator.compiler.files import File
from orchestrator.errors import DeployError

if TYPE_CHECKING:
    from orchestrator.agent.serve import Header

P = ParamSpec("P")
R = TypeVar("R")
AgentCall = Callable[Concatenate[Request, P], R]  # a function of the agent, with its arguments and its result

SILENCE_SECONDS = 30
NOTICE_SECONDS = 4
LEASE_SECONDS = 45  # a device frees its lock after so long without a word from us
CHUNK = 256 << 10
# Short, and free of all that any login shell treats specially inside single quotes.
BOOTSTRAP = "import sys;i=sys.stdin.buffer;exec(i.read(int(i.readline())))"
PYTHON_ARGUMENTS = ("-I", "-S", "-c", BOOTSTRAP, "deploy-agent")
_MAX_BANNER = 1 << 20
_PACKING = threading.Lock()


class Unreachable(DeployError):
    """The connection failed, as opposed to the device refusing a request."""


class Pipe(Protocol):
    """A byte stream to a python3 on the device. `open` keeps its own deadlines. `close` may come from any thread, and
    ends any blocked call."""

    def open(self) -> None: ...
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


@functools.cache
def _agent() -> bytes:
    loaders = {x.stem: SourceFileLoader(x.stem, str(x)) for x in (locations.PACKAGE / "agent").glob("*.py")}
    sources = {name: loader.get_source(name) for name, loader in loaders.items()}
    program = sources.pop("loader")
    compiled = {name: marshal.dumps(loaders[name].get_code(name)) for name in sources}
    modules = zlib.compress(marshal.dumps((sources, compiled), 4), 1)
    first = f"{program}\nboot({len(modules)}, {MAGIC_NUMBER!r})".encode()
    return b"%d\n%s%s" % (len(first), first, modules)


class Connection:
    def __init__(self, pipe: Pipe, realm: str, cluster: str, device: str) -> None:
        self.device = device
        self.on_silence: Callable[[], None] | None = None  # called once in each silence of NOTICE_SECONDS
        self._pipe, self._place = pipe, (realm, cluster)
        self._buffer = bytearray()
        self._greeted = self._expired = self.is_lost = False
        self._last_sign: float | None = None  # None while nothing is awaited
        self._turn, self._spoke = threading.Lock(), time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def open(self) -> None:
        self._pipe.open()
        with _PACKING:
            self._first_words = _agent()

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
        self._last_sign = time.monotonic()
        try:
            with self._turn:
                self._send((b"" if self._greeted else self._first_words) + json.dumps(header).encode() + b"\n")
                for chunk in _chunks(call.files):
                    self._send(chunk)
                    call.on_sent(len(chunk))
                return self._result(call)
        except (OSError, EOFError):
            self.is_lost = True
            raise self._lost(f"in the step {call.operation}") from None
        finally:
            self._last_sign = None

    def close(self) -> None:
        self._closed.set()
        self._pipe.close()

    def _send(self, content: bytes) -> None:
        self._pipe.sendall(content)
        self._spoke = self._last_sign = time.monotonic()

    def _result(self, call: Call[R]) -> R:
        while True:
            self._read_through(MARK, _MAX_BANNER)
            self._greeted = True
            reply = json.loads(self._read_through(b"\n", 1 << 30))
            if "tick" not in reply:
                break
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
        self._last_sign = time.monotonic()

    def _consume(self, size: int) -> bytes:
        content = bytes(self._buffer[:size])
        del self._buffer[:size]
        return content

    def _lost(self, when: str) -> Unreachable:
        if self._expired:
            fix = "Check its power and network, and try again."
            return Unreachable(f"no answer for {SILENCE_SECONDS} s {when}", "connection_lost", fix)
        said = "\n    ".join(self._pipe.errors().strip().splitlines()[-15:])
        if not self._greeted:
            said = said or self._buffer[-500:].decode(errors="replace").strip() or "it said nothing"
            fix = "A device needs python3 on its login's PATH."
            return Unreachable(f"python3 did not start there: {said}\n", "no_python", fix)
        last_words = f". It said:\n    {said}" if said else ""
        return Unreachable(f"the connection closed {when}{last_words}", "connection_lost", "Try again.")

    def _watch(self) -> None:
        # paramiko has waits without a limit, and closing the transport is what ends them all.
        noticed = None
        while not self._closed.wait(0.5):
            last_sign = self._last_sign
            silence = time.monotonic() - last_sign if last_sign else 0
            if silence > NOTICE_SECONDS and self.on_silence and noticed != last_sign:
                noticed = last_sign
                self.on_silence()
            if silence > SILENCE_SECONDS:
                self._expired = True
                self.close()
            elif self._greeted and time.monotonic() - self._spoke > LEASE_SECONDS / 9:
                self._show_presence()

    def _show_presence(self) -> None:
        if self._turn.acquire(blocking=False):
            self._spoke = time.monotonic()
            with contextlib.suppress(OSError, EOFError):  # the next request finds that out
                self._pipe.sendall(b"\n")
            self._turn.release()


def _chunks(files: Sequence[File]) -> Iterator[bytes]:
    pending, size = list[bytes](), 0  # small files travel together
    for file in files:
        for piece in _read(file.source, file.size) if isinstance(file.source, Path) else [file.source]:
            pending += [piece]
            if (size := size + len(piece)) >= CHUNK:
                yield b"".join(pending)
                pending, size = [], 0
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
