"""The steps of `run`."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.compiler.build import Checked, check
from orchestrator.compiler.files import File
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer
from orchestrator.fleet.device_data import DeviceData
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.follower import Follower
from orchestrator.fleet.jobs import JobFollower, start_job
from orchestrator.fleet.plan import Plan
from orchestrator.fleet.planner import make_plan
from orchestrator.fleet.runner import prepare_run, require_ready, start_run
from orchestrator.fleet.usage import begin_usage
from orchestrator.results.folder import RunFolder
from orchestrator.results.record import RunResult, new_run_name
from orchestrator.results.resume import Start, find_run, resumed
from orchestrator.verbs.selection import Selection


class Running:
    def __init__(self, chosen: Selection, fleet: Fleet, runs: Path, events: Events) -> None:
        self._chosen, self._fleet, self._runs, self._events = chosen, fleet, runs, events

    def experiment(self, checked: Checked | None, resume: bool | Path) -> RunResult:
        """Without `checked`, it attaches to the latest run."""
        api = ApiServer(self._fleet)
        name = self._start(checked, api, resume) if checked else (api.call("latest") or {}).get("run")
        if not name:
            raise DeployError("there is no run to attach to. Start one with `deploy run`.")
        return Follower(name, api, self._fleet, RunFolder(self._runs / Path(name).name), self._events).follow()

    def job(self, checked: Checked | None) -> RunResult:
        if checked:
            start_job(self._plan(checked), self._fleet)
        about = self._about()
        return JobFollower(self._fleet, RunFolder(self._runs / about["run"]), self._events).follow(about, bool(checked))

    def _start(self, checked: Checked, api: ApiServer, resume: bool | Path) -> str:
        fleet, plan = self._fleet, self._plan(checked)
        require_ready(plan, fleet)
        if any(entity.file for entity in plan.topology.entities.values()):
            self._events.step("Reading the sources' own files on their devices")
            told = checked.warnings()
            checked = check(self._chosen.cluster, needs_data=True, remote=DeviceData(plan, fleet))
            for text in dict.fromkeys(checked.warnings()):
                if text not in told:
                    self._events.warning(text)
            plan = self._plan(checked)
        experiment, recipe, start = checked.experiment, checked.recipe(), Start(dict(checked.initial_weights))
        assert experiment
        about = self._about()
        about |= {"seed": experiment.seed, "classes": experiment.data.classes, "recipe": recipe}
        if resume:
            earlier = find_run(self._runs, self._chosen.cluster.name, None if resume is True else resume)
            start, about["resumes"] = resumed(earlier, experiment, recipe, start), earlier.folder.name
            self._events.step(f"Resuming {earlier.folder.name} {start.describe(experiment)}")
        request = prepare_run(checked, plan, start, fleet, self._events)
        for file, path in start.inherited.items():  # so that this run can be resumed in its turn
            RunFolder(self._runs / about["run"]).store(file, File.of(path).chunks())
        begin_usage(fleet)
        start_run(checked, plan, api, request, about | {"versions": _versions(plan)})
        fleet.unlock()
        return str(about["run"])

    def _plan(self, checked: Checked) -> Plan:
        return make_plan(checked, self._chosen.place(self._fleet, self._events), self._fleet, self._chosen.keys())

    def _about(self) -> dict[str, Any]:
        names = {"run": new_run_name(), "cluster": self._chosen.cluster.name, "target": self._chosen.target.name}
        return names | {"without": self._chosen.cluster.left_out, "deploy": metadata.version("deploy-orchestrator")}


def _versions(plan: Plan) -> dict[str, Any]:
    """The operator's, and for each kind of device its platform and packages."""
    kinds: dict[tuple[str, tuple[str, ...]], list[str]] = {}
    for name, device in plan.devices.items():
        if environments := list(device.release.environments.values()):
            pins = tuple(sorted({pin for each in environments for pin in each.requirements}))
            kinds.setdefault((str(environments[0].platform), pins), []).append(name)
    devices = [
        {"devices": names, "platform": system, "packages": dict(pin.split("==") for pin in pins)}
        for (system, pins), names in kinds.items()
    ]
    own = {name: metadata.version(name) for name in ("numpy", "polars")}
    return {"operator": {"python": platform.python_version(), **own}, "devices": devices}
