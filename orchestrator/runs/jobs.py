"""Start a playbook's job on every device, and follow it to its end."""

import itertools
import math
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from orchestrator.agent import jobs, lifecycle
from orchestrator.agent.status import JOB
from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.download import Download, download_from_each
from orchestrator.fleet.inspect.logs import POLL_SECONDS
from orchestrator.fleet.parallel import DeviceErrors, attempt, on_each
from orchestrator.fleet.plan.plan import Plan
from orchestrator.protocol.agent_calls import LogCursor
from orchestrator.protocol.env_values import hide_values
from orchestrator.protocol.filenames import CODE_FOLDER
from orchestrator.protocol.record import JobRecord, JobState, RunAbout
from orchestrator.protocol.record_json import part_from_json, part_to_json
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import JOB_FILES_FOLDER, RunResult, new_run_name
from orchestrator.runs.follower import StillRunning
from orchestrator.runs.record_fold import blank_record
from orchestrator.storage import sync

Connections = Mapping[str, Connection]  # by device

_ACTIVE = ("starting", "running")
_BUSY = "the job is still running. Follow it with `deploy run --attach`, or stop it with `deploy cancel`."
_STOPPED = "the job was stopped on request."
_LAST_LINES = 30
_STAMP_WIDTH = 25  # of the time that starts each line of a log


def require_idle(plan: Plan, fleet: Fleet) -> None:
    fleet.require_all("nothing was run", offers_without=True)
    if any(each["state"] in _ACTIVE for seen in fleet.observations.values() for each in seen.entities.values()):
        raise DeployError(_BUSY, "run_in_progress")
    if stale := [(change.device, f"{change.action}: {change.reason}") for change in plan.changes]:
        raise DeviceErrors(
            "the devices are not what the spec says. Run `deploy up` first, or `deploy up --run`", stale, "out_of_date"
        )


def start_job(plan: Plan, fleet: Fleet, about: RunAbout) -> None:
    by_device = {name: device.release.job.for_agent() for name, device in plan.devices.items() if device.release.job}
    try:
        on_each(
            by_device,
            lambda name: fleet.connections[name].call(jobs.start, unit=by_device[name], about=part_to_json(about)),
            "the job did not start everywhere, so it was stopped",
        )
    except DeviceErrors:
        attempt(by_device, lambda name: fleet.connections[name].call(lifecycle.stop, names=[name]))
        raise
    fleet.unlock()


def uncollected_job(fleet: Fleet, among: Connections | None = None) -> RunAbout | None:
    """The job whose whole output no operator has. One that was stopped is no entity any more, but may be among them."""
    playbook = fleet.target.cluster.playbook
    connections = among or fleet.connections
    devices = connections if among or (playbook and playbook.spec.job) else _job_states(fleet)
    found, _ = attempt(devices, lambda name: connections[name].call(jobs.uncollected))
    return next((part_from_json(RunAbout, about) for about in found.values() if about), None)


def job_state(fleet: Fleet) -> Literal["running", "complete", "failed"]:
    states = set(_job_states(fleet).values())
    if states.intersection(_ACTIVE):
        return "running"
    return "complete" if states == {"finished"} else "failed"


def _job_states(fleet: Fleet) -> dict[str, str]:
    """A job has the name of its device."""
    reports = {name: seen.entities[name] for name, seen in fleet.observations.items() if name in seen.entities}
    return {name: report["state"] for name, report in reports.items() if report["kind"] == JOB}


@dataclass
class _DeviceJob:
    state: str = "unknown"
    detail: str = ""
    cursor: LogCursor | None = None
    last_lines: list[str] = field(default_factory=list)


class JobFollower:
    def __init__(
        self, about: RunAbout, fleet: Fleet, runs: Path, events: Events, among: Connections | None = None
    ) -> None:
        """It reads the output from its start. So if another follower has the job's folder, it takes a new one.

        `among` stands in for the fleet's own connections.
        """
        try:
            (runs / Path(about.run).name).mkdir(parents=True)
        except FileExistsError:
            about = replace(about, run=new_run_name())
        self.folder = RunFolder(runs / Path(about.run).name)
        self._about = about
        self._fleet = fleet
        self._events = events
        self._connections = among or fleet.connections
        self._devices = {name: _DeviceJob() for name in self._connections}
        self._start = time.monotonic()
        self._is_lost = False
        self._is_over = False
        self.unsaved: dict[str, Cause] = {}  # why a device still has the only copy of some files

    def follow(self) -> RunResult:
        """As `wait`, but Ctrl-C stops the job."""
        try:
            return self.wait()
        except KeyboardInterrupt:
            if self._is_over:
                self._events.warning("the job is over, and its files are not all here. `deploy run --attach` gets them")
                raise
            self._events.step("Stopping the job")
        # An interrupt may have left a request half done.
        connected, _ = attempt(self._devices, lambda name: self._fleet.connect(self._fleet.hosts[name]))
        self._is_lost = len(connected) < len(self._devices)
        self._connections = self._fleet.connections = connected
        self._stop()
        return replace(self._finish(_STOPPED), was_interrupted_here=True)

    def wait(self, seconds: float = math.inf) -> RunResult:
        """One device's failure stops the job on all. Raises StillRunning if it outlasts `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            if lost := self._look_at_all():
                return self._finish(lost)
            if failure := self._failure():
                self._stop()
                return self._finish(failure)
            if self._has_finished():
                return self._finish(None)
            if time.monotonic() > deadline:
                shutil.rmtree(self.folder.path, ignore_errors=True)  # the next follower starts it again
                raise StillRunning(seconds)
            time.sleep(POLL_SECONDS)

    def cancel(self) -> RunResult:
        lost = self._look_at_all()
        if not lost and not any(job.state in _ACTIVE for job in self._devices.values()):
            return self._finish(self._failure())
        self._stop()
        return self._finish(lost or _STOPPED)

    def collect(self) -> RunResult:
        """The output so far, without waiting for more."""
        error = self._look_at_all() or self._failure()
        if not error and not self._has_finished():
            error = "the job was still running when its output was collected."
        return self._finish(error)

    def _finish(self, error: str | None) -> RunResult:
        self._is_over = True
        seconds = time.monotonic() - self._start
        if not self._is_lost:
            self._fetch_files()
        is_collected = not self._is_lost and not self.unsaved
        was_stopped = error == _STOPPED
        if self.unsaved:
            causes = "".join(f"\n  {device}: {cause}" for device, cause in self.unsaved.items())
            advice = "not all of the job's files are here. Mend the cause, and run `deploy run --attach`"
            error = f"{error}\n  Also, {advice}{causes}" if error else advice + causes
        states = {name: JobState(job.state) for name, job in self._devices.items()}
        record = replace(
            blank_record(self._about),
            ok=error is None,
            error=error,
            interrupted=was_stopped,
            collected=is_collected,
            job=JobRecord(seconds, states),
        )
        result = self.folder.finish(record)
        if is_collected:
            attempt(self._devices, lambda name: self._connections[name].call(jobs.mark_collected))
        return result

    def _fetch_files(self) -> None:
        def prepare(device: str) -> Download:
            connection = self._connections[device]
            listing = connection.call(jobs.outputs, code_folder=CODE_FOLDER)
            # Trying again would not help with these, so they must not keep the next job from starting.
            listing["skipped"] |= {name: f"it cannot be read: {why}" for name, why in listing["unreadable"].items()}
            listing["unreadable"] = {}
            return Download(connection, listing, self.folder.path / JOB_FILES_FOLDER, self._events, replaces=True)

        fetched = download_from_each(self._devices, prepare)
        self.unsaved = fetched.errors
        for path in itertools.chain(*fetched.files.values()):  # a purge may remove the device's copy right after this
            sync(path)

    def _look_at_all(self) -> str | None:
        """Returns why a device could not be asked."""
        _, lost = attempt(self._devices, self._look)
        if not lost:
            return None
        self._is_lost = True
        device, cause = next(iter(lost.items()))
        return f"{device}: {cause}\n  The job may be going on: pick it up with `deploy run --attach`."

    def _has_finished(self) -> bool:
        return all(job.state == "finished" for job in self._devices.values())

    def _failure(self) -> str | None:
        ended = [name for name, job in self._devices.items() if job.state not in (*_ACTIVE, "finished")]
        if not ended:
            return None
        # Another follower may already have stopped the rest, because of the one that failed.
        device = min(ended, key=lambda name: self._devices[name].state == "stopped")
        job = self._devices[device]
        said = "".join(f"\n    {line}" for line in job.last_lines)
        return f"the job failed on {device}: {job.detail}. Its last lines:{said}"

    def _look(self, device: str) -> None:
        job = self._devices[device]
        progress = self._connections[device].call(jobs.look, cursor=job.cursor)
        lines = [hide_values(line, self._fleet.target.cluster.code.env) for line in progress["lines"]]
        texts = [line[_STAMP_WIDTH:] for line in lines]
        for text in texts:
            self._events.output(device, text)
        self.folder.append(f"logs/{device}.log", lines)
        last_lines = (job.last_lines + texts)[-_LAST_LINES:]
        self._devices[device] = _DeviceJob(progress["state"], progress["detail"], progress["cursor"], last_lines)

    def _stop(self) -> None:
        active = [name for name in self._connections if self._devices[name].state in (*_ACTIVE, "unknown")]
        stopped, lost = attempt(active, lambda name: self._connections[name].call(lifecycle.stop, names=[name]))
        self._is_lost |= bool(lost)
        for name in stopped:
            self._devices[name].state = "stopped"
