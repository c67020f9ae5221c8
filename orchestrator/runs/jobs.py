"""Start a playbook's job on every device, and follow it to its end."""

import time
from typing import Any

from orchestrator.agent import jobs, lifecycle
from orchestrator.agent.status import JOB
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.logs import POLL_SECONDS
from orchestrator.fleet.parallel import DeviceErrors, attempt, on_each
from orchestrator.fleet.plan.plan import Plan
from orchestrator.protocol.env_values import hide_values
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import RunResult

_ACTIVE = ("starting", "running")
_BUSY = "the job is still running. Follow it with `deploy run --attach`, where Ctrl-C stops it."
_LAST_LINES = 30


def require_idle(plan: Plan, fleet: Fleet) -> None:
    fleet.require_all("nothing was run", offers_without=True)
    if any(each["state"] in _ACTIVE for seen in fleet.observations.values() for each in seen.entities.values()):
        raise DeployError(_BUSY, "run_in_progress")
    if stale := [(change.device, f"{change.action}: {change.reason}") for change in plan.changes]:
        raise DeviceErrors(
            "the devices are not what the spec says. Run `deploy up` first, or `deploy up --run`", stale, "out_of_date"
        )


def start_job(plan: Plan, fleet: Fleet, about: dict[str, Any]) -> None:
    by_device = {name: device.release.job.for_agent() for name, device in plan.devices.items() if device.release.job}
    try:
        on_each(
            by_device,
            lambda name: fleet.connections[name].call(jobs.start, unit=by_device[name], about=about),
            "the job did not start everywhere, so it was stopped",
        )
    except DeviceErrors:
        attempt(by_device, lambda name: fleet.connections[name].call(lifecycle.stop, names=[name]))
        raise
    fleet.unlock()


def uncollected_job(fleet: Fleet) -> dict[str, Any] | None:
    """The record's first fields, for a job whose whole output no operator has."""
    hosts = [
        name
        for name, seen in fleet.observations.items()
        if name in seen.entities and seen.entities[name]["kind"] == JOB
    ]
    found = attempt(hosts, lambda name: fleet.connections[name].call(jobs.uncollected))[0]
    return next(filter(None, found.values()), None)


class JobFollower:
    def __init__(self, fleet: Fleet, folder: RunFolder, events: Events) -> None:
        self._fleet, self._folder, self._events = fleet, folder, events
        self._looks: dict[str, dict[str, Any]] = {name: {"cursor": None} for name in fleet.connections}
        self._last_lines: dict[str, list[str]] = {name: [] for name in fleet.connections}
        self._is_lost = False

    def follow(self, about: dict[str, Any], is_new: bool) -> RunResult:
        """One device's failure stops the job on all, as does Ctrl-C."""
        self._fleet.require_all("the job cannot be followed")
        if not is_new and not any(seen.entities for seen in self._fleet.observations.values()):
            raise DeployError("there is no job to attach to. Start one with `deploy run`.", "no_run")
        start, interrupted = time.monotonic(), False
        try:
            error = self._until_over()
        except KeyboardInterrupt:
            self._events.step("Stopping the job")
            error, interrupted = "the job was stopped on request.", True
            # An interrupt may have left a request half done.
            connected, _ = attempt(self._looks, lambda name: self._fleet.connect(self._fleet.hosts[name]))
            self._is_lost = len(connected) < len(self._looks)
            self._fleet.connections = connected
            self._stop()
        return self._finish(about, error, interrupted, time.monotonic() - start)

    def collect(self, about: dict[str, Any]) -> RunResult:
        """The output so far, without waiting for more."""
        error = self._look_at_all() or self._failure()
        if not error and not self._has_finished():
            error = "the job was still running when its output was collected."
        return self._finish(about, error, False, 0)

    def _finish(self, about: dict[str, Any], error: str | None, interrupted: bool, seconds: float) -> RunResult:
        devices = {name: {"state": look.get("state", "unknown")} for name, look in self._looks.items()}
        outcome: dict[str, Any] = {"ok": error is None, "error": error, "interrupted": interrupted, "notices": []}
        outcome |= {"collected": not self._is_lost, "phases": [], "routers": {}, "groups": {}}
        result = self._folder.finish(about | outcome | {"job": {"seconds": seconds, "devices": devices}})
        if not self._is_lost:
            attempt(self._looks, lambda name: self._fleet.connections[name].call(jobs.mark_collected))
        return result

    def _until_over(self) -> str | None:
        while True:
            if lost := self._look_at_all():
                return lost
            if failure := self._failure():
                self._stop()
                return failure
            if self._has_finished():
                return None
            time.sleep(POLL_SECONDS)

    def _look_at_all(self) -> str | None:
        """Returns why a device could not be asked."""
        looks, lost = attempt(self._looks, self._look)
        self._looks |= looks
        if not lost:
            return None
        self._is_lost = True
        device, cause = next(iter(lost.items()))
        return f"{device}: {cause}\n  The job may be going on: pick it up with `deploy run --attach`."

    def _has_finished(self) -> bool:
        return all(look["state"] == "finished" for look in self._looks.values())

    def _failure(self) -> str | None:
        ended = [name for name, look in self._looks.items() if look["state"] not in (*_ACTIVE, "finished")]
        if not ended:
            return None
        # Another follower may already have stopped the rest, because of the one that failed.
        device = min(ended, key=lambda name: self._looks[name]["state"] == "stopped")
        said = "".join(f"\n    {line}" for line in self._last_lines[device])
        return f"the job failed on {device}: {self._looks[device]['detail']}. Its last lines:{said}"

    def _look(self, device: str) -> dict[str, Any]:
        look = self._fleet.connections[device].call(jobs.look, cursor=self._looks[device]["cursor"])
        lines = [hide_values(line, self._fleet.target.cluster.code.env) for line in look["lines"]]
        texts = [line[25:] for line in lines]
        for text in texts:
            self._events.output(device, text)
        self._last_lines[device] = (self._last_lines[device] + texts)[-_LAST_LINES:]
        self._folder.append(f"logs/{device}.log", lines)
        return dict(look)

    def _stop(self) -> None:
        active = [name for name, look in self._looks.items() if look.get("state", "running") in _ACTIVE]
        active = [name for name in active if name in self._fleet.connections]
        stopped, _ = attempt(active, lambda name: self._fleet.connections[name].call(lifecycle.stop, names=[name]))
        for name in stopped:
            self._looks[name]["state"] = "stopped"
