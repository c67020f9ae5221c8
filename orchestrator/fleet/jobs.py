"""Start a playbook's job on every device, and follow it to its end."""

import time
from typing import Any

from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.logs import POLL_SECONDS
from orchestrator.fleet.parallel import DeviceErrors, attempt, on_each
from orchestrator.fleet.plan import Plan
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import RunResult

_ACTIVE = ("starting", "running")
_BUSY = "the job is still running. Follow it with `deploy run --attach`, where Ctrl-C stops it."
_LAST_LINES = 30


def start_job(plan: Plan, fleet: Fleet) -> None:
    fleet.require_all("nothing was run", offers_without=True)
    if any(each["state"] in _ACTIVE for seen in fleet.observations.values() for each in seen.entities.values()):
        raise DeployError(_BUSY)
    if stale := [(change.device, f"{change.action}: {change.reason}") for change in plan.changes]:
        raise DeviceErrors("the devices are not what the spec says. Run `deploy up` first, or `deploy up --run`", stale)
    jobs = {name: device.release.job.for_agent() for name, device in plan.devices.items() if device.release.job}
    try:
        on_each(
            jobs,
            lambda name: fleet.connections[name].request("jobs.start", unit=jobs[name]),
            "the job did not start everywhere, so it was stopped",
        )
    except DeviceErrors:
        attempt(jobs, lambda name: fleet.connections[name].request("units.stop", names=[name]))
        raise
    fleet.unlock()


class JobFollower:
    def __init__(self, fleet: Fleet, folder: RunFolder, events: Events) -> None:
        self._fleet, self._folder, self._events = fleet, folder, events
        self._looks: dict[str, dict[str, Any]] = {name: {"cursor": None} for name in fleet.hosts}
        self._last_lines: dict[str, list[str]] = {name: [] for name in fleet.hosts}

    def follow(self, about: dict[str, Any], is_new: bool) -> RunResult:
        """One device's failure stops the job on all, as does Ctrl-C."""
        self._fleet.require_all("the job cannot be followed")
        if not is_new and not any(seen.entities for seen in self._fleet.observations.values()):
            raise DeployError("there is no job to attach to. Start one with `deploy run`.")
        start, interrupted = time.monotonic(), False
        try:
            error = self._until_over()
        except KeyboardInterrupt:
            self._events.step("Stopping the job")
            error, interrupted = "the job was stopped on request.", True
            self._stop()
        devices = {name: {"state": look.get("state", "unknown")} for name, look in self._looks.items()}
        outcome: dict[str, Any] = {"ok": error is None, "error": error, "interrupted": interrupted, "notices": []}
        job = {"seconds": time.monotonic() - start, "devices": devices}
        return self._folder.finish(outcome | about | {"phases": [], "routers": {}, "groups": {}, "job": job})

    def _until_over(self) -> str | None:
        while True:
            looks, lost = attempt(self._looks, self._look)
            self._looks |= looks
            if lost:
                device, cause = next(iter(lost.items()))
                return f"{device}: {cause}\n  The job may be going on: pick it up with `deploy run --attach`."
            if failed := [name for name, look in looks.items() if look["state"] not in (*_ACTIVE, "finished")]:
                self._stop()
                said = "".join(f"\n    {line}" for line in self._last_lines[failed[0]])
                return f"the job failed on {failed[0]}: {looks[failed[0]]['detail']}. Its last lines:{said}"
            if all(look["state"] == "finished" for look in looks.values()):
                return None
            time.sleep(POLL_SECONDS)

    def _look(self, device: str) -> dict[str, Any]:
        look = dict(self._fleet.connections[device].request("jobs.look", cursor=self._looks[device]["cursor"]))
        texts = [line[25:] for line in look["lines"]]
        for text in texts:
            self._events.output(device, text)
        self._last_lines[device] = (self._last_lines[device] + texts)[-_LAST_LINES:]
        self._folder.append(f"logs/{device}.log", look["lines"])
        return look

    def _stop(self) -> None:
        active = [name for name, look in self._looks.items() if look.get("state", "running") in _ACTIVE]
        # New connections, since an interrupt may have left a request half done.
        stopped, _ = attempt(
            active, lambda name: self._fleet.connect(self._fleet.hosts[name]).request("units.stop", names=[name])
        )
        for name in stopped:
            self._looks[name]["state"] = "stopped"
