"""One small process for each entity: it keeps the entity running and its log within bounds."""

from __future__ import annotations

import json
import os
import select
import signal
import time

from . import machines, oom, processes
from .commands import describe_exit, describe_oom_kill
from .logs import LogWriter
from .records import STATE
from .slot import Refusal, listing, remove_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from orchestrator.protocol.health import ChildExit

    from .records import ProcessState
    from .slot import Slot

FIRST_DELAY, LONGEST_DELAY = 0.5, 30
STEADY_SECONDS = 10  # a run this long resets the back-off
RECORD_SECONDS = 300
RETIRE = signal.SIGUSR1  # restart nothing more, and exit once the children are gone
CHILD_EXITS_FOLDER = "child-exits"  # an entity puts a file here for each process of its own that it restarts
_SET_CHILD_SUBREAPER = 36


class Ending:
    """How an entity's process ended."""

    def __init__(self, code: int, outcome: str, is_oom: bool = False) -> None:
        self.code = code
        self.outcome = outcome  # in words that follow "it"
        self.is_oom = is_oom


class Supervisor:
    def __init__(
        self, slot: Slot, folder: str, arguments: list[str], environment: dict[str, str], is_job: bool
    ) -> None:
        self._slot = slot
        self._folder = folder
        self._arguments = arguments
        self._environment = environment
        self._is_job = is_job
        self._signals: set[int] = set()
        self._state: ProcessState = {"restarts": 0}
        self._exits: dict[int, int] = {}
        self._has_left_agent = False

    def detach(self) -> int:
        """Start in the background. The returned pipe is for `await_records`."""
        _prctl()  # loaded once, before any fork
        reader, writer = os.pipe()
        if os.fork():
            os.close(writer)
            return reader
        try:
            self._leave_agent()
            self._supervise()
        except BaseException as error:
            self._report_failure(error, agent=writer)
        finally:
            os._exit(0)

    def _report_failure(self, error: BaseException, agent: int) -> None:
        import traceback

        failure = f"{type(error).__name__}: {error}".encode(errors="backslashreplace").decode()
        trace = traceback.format_exc().rstrip().encode(errors="backslashreplace").decode()
        LogWriter(self._folder).note(f"its supervisor has failed:\n{trace}")
        self._record({"failure": failure})
        if not self._has_left_agent:  # The disk may be the cause, and then neither of those was written.
            os.write(agent, f"the supervisor of {os.path.basename(self._folder)} has failed: {failure}".encode())

    def _leave_agent(self) -> None:
        os.setsid()
        os.chdir("/")
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        for number in (signal.SIGTERM, RETIRE, signal.SIGCHLD):
            signal.signal(number, lambda received, _: self._signals.add(received))
        # A daemon that detaches from the entity then stays our descendant, and so can be found.
        prctl = _prctl()
        self._state["adopts"] = prctl is not None and prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        self._state["supervisor"] = processes.identify(os.getpid())
        self._state["machine"] = machines.this_machine()
        STATE.write(self._folder, self._state)  # this must not fail quietly: nobody could stop it without a record
        null = os.open(os.devnull, os.O_RDWR)
        for standard in range(3):
            os.dup2(null, standard)
        os.closerange(3, 4096)
        self._has_left_agent = True
        self._wakeup, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        self._output, self._child_output = os.pipe()
        self._log = LogWriter(self._folder)
        self._post = machines.Post(self._folder)

    def _supervise(self) -> None:
        delay = FIRST_DELAY
        while not self._is_ending():
            started = time.monotonic()
            ending = self._run_once()
            if self._is_ending():
                break
            if self._is_job:
                self._end_children()
                self._log.note(ending.outcome)
                self._record({"process": None, "exit": ending.outcome, "code": ending.code})
                return
            if time.monotonic() - started > STEADY_SECONDS:
                delay = FIRST_DELAY
            self._log.note(f"{ending.outcome}; restarting in {delay:g} s")
            self._state["process"] = None
            self._count_restart(ending.outcome, is_oom=ending.is_oom)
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

    def _run_once(self) -> Ending:
        self._exits.clear()
        self._log.note("starting")
        watch = oom.OomWatch(self._slot)
        _take_child_exits(self._folder)  # those of an earlier process
        try:
            pid = self._spawn()
        except OSError as error:
            self._log.write(f"cannot run {self._arguments[0]}: {error.strerror}\n".encode())
            return Ending(127, "could not be started")
        self._record({"process": processes.identify(pid), "started": time.time()})
        while pid not in self._exits and not self._is_ending():
            watch.look(self._state["process"])
            self._pause(oom.LOOK_SECONDS)
            self._count_child_exits(watch)
        code = self._exits.get(pid, 0)
        if code in oom.KILLED and watch.claim():
            return Ending(code, describe_oom_kill("it"), is_oom=True)
        if self._is_job and code > 0 and watch.has_seen_any():  # a launcher reports its workers' deaths as its failure
            return Ending(code, f"{describe_exit(code)} after its device {describe_oom_kill('a process')}", is_oom=True)
        return Ending(code, describe_exit(code))

    def _count_child_exits(self, watch: oom.OomWatch) -> None:
        """A client restarts a worker by itself. That goes on record as one of the client's restarts."""
        for death in _take_child_exits(self._folder):
            is_oom = death["was_killed"] and watch.claim()
            if is_oom:
                outcome = describe_oom_kill(death["child"])
                self._log.note(outcome)
            else:
                outcome = f"lost {death['child']}, which {death['outcome']}"
            self._state["started"] = time.time()
            self._count_restart(outcome, is_oom=is_oom)

    def _count_restart(self, outcome: str, is_oom: bool) -> None:
        if is_oom:
            oom.note_kill(self._folder, outcome)
        self._record({"exit": outcome, "is_oom": is_oom, "restarts": self._state["restarts"] + 1})

    def _spawn(self) -> int:
        os.chdir(self._environment["DEPLOY_RELEASE"])
        os.environ["PATH"] = self._environment.get("PATH", os.defpath)
        command = self._arguments[0], self._arguments, self._environment
        outputs = [(os.POSIX_SPAWN_DUP2, self._child_output, standard) for standard in (1, 2)]
        defaults = signal.SIGPIPE, signal.SIGXFSZ
        try:
            return os.posix_spawnp(*command, file_actions=outputs, setsigdef=defaults, setsid=True)
        except NotImplementedError:
            # This Python was built for an old C library, as conda's is. A group also keeps its signals from us.
            return os.posix_spawnp(*command, file_actions=outputs, setsigdef=defaults, setpgroup=0)

    def _is_ending(self) -> bool:
        return bool(self._signals - {signal.SIGCHLD})

    def _end_children(self) -> None:
        own = self._state["supervisor"]
        processes.end([own] if own else [], [self._environment[processes.TOKEN]], self._pause)

    def _pause(self, seconds: float) -> None:
        """Wait for output or a signal."""
        seconds = min(max(0, seconds), machines.LOOK_SECONDS)
        readable = select.select([self._wakeup, self._output], [], [], seconds)[0]
        if self._post.is_lost():
            self._signals.add(signal.SIGTERM)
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

    def _record(self, changes: ProcessState) -> None:
        self._state.update(changes)
        try:  # noqa: SIM105 (contextlib is slow to import)
            STATE.write(self._folder, self._state)
        except OSError:
            pass  # a full disk must not take the entity down


def await_records(pipes: list[int]) -> None:
    """Each pipe closes once its supervisor is on record, or says why it never will be."""
    failures = []
    for pipe in pipes:
        if select.select([pipe], [], [], RECORD_SECONDS)[0]:
            failures.append(os.read(pipe, 4096).decode(errors="replace"))
        os.close(pipe)
    if failure := next(filter(None, failures), None):
        raise Refusal(f"{failure}. Check the device's disk and limits, then try again.", "not_ready")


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


def _prctl() -> Callable[[int, int, int, int, int], int] | None:
    try:
        import ctypes
    except ImportError:  # a minimal Python; the token still finds such a daemon
        return None
    return getattr(ctypes.pythonapi, "prctl", None)
