"""One small process for each entity: it keeps the entity running and its log within bounds."""

from __future__ import annotations

import json
import os
import select
import signal
import time

from . import oom, processes
from .commands import describe_exit, describe_oom_kill
from .logs import LogWriter
from .slot import listing, remove_file, write_record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from orchestrator.protocol.health import ChildExit

    from .slot import Slot

FIRST_DELAY, LONGEST_DELAY = 0.5, 30
STEADY_SECONDS = 10  # a run this long resets the back-off
RETIRE = signal.SIGUSR1  # restart nothing more, and exit once the children are gone
CHILD_EXITS_FOLDER = "child-exits"  # an entity puts a file here for each process of its own that it restarts
_SET_CHILD_SUBREAPER = 36


class Supervisor:
    def __init__(
        self, slot: Slot, folder: str, arguments: list[str], environment: dict[str, str], is_job: bool
    ) -> None:
        self._slot = slot
        self._folder, self._arguments, self._environment, self._is_job = folder, arguments, environment, is_job
        self._signals: set[int] = set()
        self._state: dict[str, Any] = {"restarts": 0}
        self._exits: dict[int, int] = {}

    def detach(self) -> int:
        """Start in the background. The returned pipe closes once the supervisor is on record."""
        _prctl()  # loaded once, before any fork
        reader, writer = os.pipe()
        if os.fork():
            os.close(writer)
            return reader
        try:
            self._leave_agent()
            self._supervise()
        finally:
            os._exit(0)

    def _leave_agent(self) -> None:
        os.setsid()
        os.chdir("/")
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        for number in (signal.SIGTERM, RETIRE, signal.SIGCHLD):
            signal.signal(number, lambda received, _: self._signals.add(received))
        # A daemon that detaches from the entity then stays our descendant, and so can be found.
        adopts = bool(prctl := _prctl()) and not prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._record(supervisor=processes.identify(os.getpid()), adopts=adopts)
        null = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(null, standard)
        os.closerange(3, 4096)
        self._wakeup, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self._output, self._child_output = os.pipe()
        self._log = LogWriter(self._folder)

    def _supervise(self) -> None:
        delay = FIRST_DELAY
        while not self._is_ending():
            started = time.monotonic()
            code, outcome, is_oom = self._run_once()
            if self._is_ending():
                break
            if self._is_job:
                self._end_children()
                self._log.note(outcome)
                self._record(process=None, exit=outcome, code=code)
                return
            delay = FIRST_DELAY if time.monotonic() - started > STEADY_SECONDS else delay
            self._log.note(f"{outcome}; restarting in {delay:g} s")
            if is_oom:
                oom.note_kill(self._folder, outcome)
            self._record(process=None, exit=outcome, is_oom=is_oom, restarts=self._state["restarts"] + 1)
            self._end_children()
            resume = time.monotonic() + delay
            while not self._is_ending() and time.monotonic() < resume:
                self._pause(resume - time.monotonic())
            delay = min(2 * delay, LONGEST_DELAY)
        if signal.SIGTERM in self._signals:
            self._end_children()
        while self._reap():
            self._pause(1)
        self._log.note("stopped")

    def _run_once(self) -> tuple[int, str, bool]:
        """Returns the exit code, the same in words, and whether memory ran out."""
        self._exits.clear()
        self._log.note("starting")
        watch = oom.OomWatch(self._slot)
        _take_child_exits(self._folder)  # those of an earlier process
        try:
            pid = self._spawn()
        except OSError as error:
            self._log.write(f"cannot run {self._arguments[0]}: {error.strerror}\n".encode())
            return 127, "could not be started", False
        self._record(process=processes.identify(pid), started=time.time())
        while pid not in self._exits and not self._is_ending():
            watch.look(self._state["process"])
            self._pause(oom.LOOK_SECONDS)
            self._count_child_exits(watch)
        code = self._exits.get(pid, 0)
        if code in oom.KILLED and watch.claim():
            return code, describe_oom_kill("it"), True
        if self._is_job and code > 0 and watch.has_seen_any():  # a launcher reports its workers' deaths as its failure
            return code, f"{describe_exit(code)} after its device {describe_oom_kill('a process')}", True
        return code, describe_exit(code), False

    def _count_child_exits(self, watch: oom.OomWatch) -> None:
        """A client restarts a worker by itself. That goes on record as one of the client's restarts."""
        for death in _take_child_exits(self._folder):
            is_oom = death["was_killed"] and watch.claim()
            if is_oom:
                outcome = describe_oom_kill(death["child"])
                self._log.note(outcome)
                oom.note_kill(self._folder, outcome)
            else:
                outcome = f"lost {death['child']}, which {death['outcome']}"
            self._record(exit=outcome, is_oom=is_oom, restarts=self._state["restarts"] + 1, started=time.time())

    def _spawn(self) -> int:
        os.chdir(self._environment["DEPLOY_RELEASE"])
        os.environ["PATH"] = self._environment.get("PATH", os.defpath)
        return os.posix_spawnp(
            self._arguments[0],
            self._arguments,
            self._environment,
            file_actions=[(os.POSIX_SPAWN_DUP2, self._child_output, standard) for standard in (1, 2)],
            setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            setsid=True,
        )

    def _is_ending(self) -> bool:
        return bool(self._signals - {signal.SIGCHLD})

    def _end_children(self) -> None:
        processes.end([self._state["supervisor"]], [self._environment[processes.TOKEN]], self._pause)

    def _pause(self, seconds: float) -> None:
        """Wait for output or a signal."""
        readable = select.select([self._wakeup, self._output], [], [], max(0, seconds))[0]
        if self._wakeup in readable:
            os.read(self._wakeup, 4096)
        self._reap()

    def _reap(self) -> bool:
        """Collect exits, then the output that came before them. Returns whether any child is left."""
        children_left = True
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = ended
                self._exits[pid] = os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)
        except ChildProcessError:
            children_left = False
        if select.select([self._output], [], [], 0)[0]:
            self._log.write(os.read(self._output, 1 << 16))
        return children_left

    def _record(self, **changes: Any) -> None:
        self._state.update(changes)
        try:
            write_record(os.path.join(self._folder, "state.json"), self._state)
        except OSError:
            if "supervisor" in changes:
                raise  # nobody could stop a supervisor that is not on record


def _take_child_exits(folder: str) -> list[ChildExit]:
    deaths = []
    for name in listing(os.path.join(folder, CHILD_EXITS_FOLDER)):
        path = os.path.join(folder, CHILD_EXITS_FOLDER, name)
        try:
            text = processes.read(path)
            remove_file(path)
            deaths.append(json.loads(text))
        except (OSError, ValueError):
            pass  # a damaged file must not take the supervisor down
    return deaths


def _prctl() -> Any:
    try:
        import ctypes
    except ImportError:  # a minimal Python; the token still finds such a daemon
        return None
    return getattr(ctypes.pythonapi, "prctl", None)
