"""One worker, as its client sees it: the client starts its process, listens to it, and replaces it."""

import contextlib
import json
import logging
import os
import signal
import time
from pathlib import Path

from orchestrator.protocol.health import CHILD_EXITS_FOLDER, ChildExit, Health
from orchestrator.runtime.client.assignments import Assignment
from orchestrator.runtime.client.event_loop import EventLoop
from orchestrator.runtime.client.reports import ASK_HEALTH, RETIRE, LeaderFrame, Report
from orchestrator.runtime.client.running_process import RunningProcess
from orchestrator.runtime.client.worker_process import WorkerProcess
from orchestrator.runtime.control import worker_socket

FIRST_DELAY, LONGEST_DELAY = 0.5, 8  # `run` waits longer than this for a worker
STEADY_SECONDS = 10  # a process that lives this long resets the back-off


class SupervisedWorker:
    def __init__(self, name: str, loop: EventLoop) -> None:
        self.name = name
        self._loop = loop
        self._wanted: Assignment | None = None
        self._process: RunningProcess | None = None
        self._death: str | None = None  # how the last process ended, until the next has started
        self._delay: float = FIRST_DELAY
        self._restart_at = 0.0
        self._answered = 0.0

    @property
    def is_gone(self) -> bool:
        return self._wanted is None and self._process is None

    @property
    def is_at_rest(self) -> bool:
        """Whether it has no deadline to be watched."""
        return self._process is not None and self._process.phase is None and self._process.asked is None

    @property
    def needs_proxy(self) -> bool:
        """Whether the client should send heartbeats in its name."""
        return self._process is not None and self._process.is_in_long_call and self._process.phase_ended is None

    def follow(self, wanted: Assignment | None) -> None:
        """Take the next step towards a process for `wanted`, or towards none."""
        self._wanted = wanted
        process = self._process
        if process is None:
            if wanted and time.monotonic() >= self._restart_at:
                self._start(wanted)
            return
        is_outdated = wanted is None or wanted.host.release != process.assignment.host.release
        if is_outdated and not process.is_retiring:
            process.is_retiring = True
            process.channel.send(RETIRE)
        if process.child.is_frozen:
            self.forgive_silence()
            # Once thawed, it could join a run with its old files before it has read that it should retire.
            if process.is_retiring and not process.ends_at_thaw:
                process.ends_at_thaw = True
                process.child.end_at_thaw()
        elif process.ends_at_thaw:  # a task may have caught the signal
            process.child.kill()
        elif cause := process.why_hopeless():
            process.killed_because = cause
            process.child.kill()

    def forgive_silence(self) -> None:
        if self._process:
            self._process.heard = time.monotonic()

    def on_leader_frame(self, frame: LeaderFrame) -> None:
        process = self._process
        if not process or not process.phase or not self.needs_proxy:
            return
        ours = process.phase.conversation, process.phase.generation
        theirs = frame.conversation, frame.generation
        if theirs == ours and not frame.is_end:
            process.pinged = time.monotonic()
        elif theirs >= ours:
            process.phase_ended = time.monotonic()

    def ask_health(self) -> None:
        process = self._process
        if process and not process.asked:
            process.asked = time.monotonic()
            process.channel.send(ASK_HEALTH)
            if not process.phase:
                self.forgive_silence()  # an idle worker speaks only when it is asked

    def health(self, since: float) -> Health | None:
        """None while it has given no answer since then, and one may still come."""
        process, subject = self._process, f"its worker {self.name}"
        if process is None:
            return {"restarting": f"{subject} {self._death}"} if self._death else {"waiting": f"{subject} is starting"}
        if process.child.is_frozen:
            return self.health_without_answer()
        if self._wanted is None or self._wanted.dependencies != process.assignment.dependencies:
            change = "takes its new settings" if self._wanted else "stops"
            return {"waiting": f"{subject} {change} as soon as it is in no phase"}
        if process.is_retiring and not process.phase:
            return {"waiting": f"{subject} is moving to the current release"}
        if process.is_in_long_call:
            return process.health_in_long_call(self.name)
        return process.health if self._answered >= since else None

    def health_without_answer(self) -> Health:
        process = self._process
        if process and process.health is None and not process.child.is_frozen:
            return {"waiting": f"its worker {self.name} is starting"}
        return {"stuck": f"its worker {self.name} does not answer"}

    def _start(self, assignment: Assignment) -> None:
        try:
            child, channel = self._loop.fork_with_channel(
                lambda client: WorkerProcess(assignment.host, assignment.worker, client).serve(),
                on_line=self._on_report,
                on_exit=self._on_exit,
            )
        except OSError as error:
            self._restart_later(f"could not be started ({error.strerror})", was_killed=False)
            return
        self._process = RunningProcess(assignment, child, channel)
        self._death = None

    def _on_report(self, line: str) -> None:
        process, report = self._process, Report.decode(line)
        assert process
        process.heard = time.monotonic()
        process.phase = report.phase
        process.phase_ended = None
        if report.health is not None:
            process.health = report.health
            process.asked = None
            self._answered = process.heard

    def _on_exit(self, code: int) -> None:
        process = self._process
        assert process
        self._process = None
        with contextlib.suppress(OSError):
            os.unlink(worker_socket(self.name))
        if process.ends_at_thaw or (process.is_retiring and code == 0):
            logging.info("%s has stopped, to follow the current release", self.name)
            return
        if time.monotonic() - process.started > STEADY_SECONDS:
            self._delay = FIRST_DELAY
        if process.killed_because:
            self._restart_later(f"{process.killed_because}, and was killed", was_killed=False)
        else:
            self._restart_later(_describe_exit(code), was_killed=code == -signal.SIGKILL)

    def _restart_later(self, death: str, was_killed: bool) -> None:
        self._death = death
        self._restart_at = time.monotonic() + self._delay
        _tell_supervisor({"child": f"its worker {self.name}", "outcome": death, "was_killed": was_killed})
        logging.error("its worker %s %s; restarting it in %g s", self.name, death, self._delay)
        self._delay = min(2 * self._delay, LONGEST_DELAY)


def _describe_exit(code: int) -> str:
    return f"exited with status {code}" if code >= 0 else f"was killed by signal {-code} ({signal.strsignal(-code)})"


def _tell_supervisor(death: ChildExit) -> None:
    """It counts the restart, and finds out whether memory ran out. The next line of the log wakes it."""
    folder, draft = Path(CHILD_EXITS_FOLDER), Path(f"{CHILD_EXITS_FOLDER}.new")
    with contextlib.suppress(OSError):  # a full disk must not take the other workers down
        folder.mkdir(exist_ok=True)
        draft.write_text(json.dumps(death))
        draft.replace(folder / str(time.time_ns()))
