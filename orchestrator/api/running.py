"""The steps of `run`."""

import platform
from collections.abc import Callable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.api.selection import Selection
from orchestrator.compiler.build import Checked, check
from orchestrator.compiler.files import File
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import DeployError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.usage import begin_usage
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan.plan import Plan
from orchestrator.fleet.plan.planner import make_plan
from orchestrator.results.recipe import Recipe
from orchestrator.results.record import RunResult, new_run_name
from orchestrator.results.resume import Start, find_run, resumed
from orchestrator.runs.collector import Collector, Inventory, run_stores, take_inventory
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.follower import Follower
from orchestrator.runs.jobs import JobFollower, require_idle, start_job
from orchestrator.runs.run_store import RunStore
from orchestrator.runs.start import prepare_run, require_ready, run_inputs, start_run


class Running:
    def __init__(self, chosen: Selection, fleet: Fleet, events: Events, on_start: Callable[[str], None]) -> None:
        self._chosen, self._fleet, self._events, self._on_start = chosen, fleet, events, on_start
        self._runs, self._collector = chosen.runs, Collector(fleet, chosen.runs, events)

    def experiment(self, checked: Checked | None, resume: bool | Path) -> RunResult:
        """Without `checked`, it attaches to the latest run."""
        store, name = self._start(checked, resume) if checked else self._latest()
        return Follower(name, store, self._fleet, self._collector.folder(name), self._events).follow()

    def job(self, checked: Checked | None) -> RunResult:
        about = self._about()
        if checked:
            plan = self._plan(checked)
            require_idle(plan, self._fleet)
            if failures := self._collector.collect_job():
                raise DeviceErrors("an earlier job's output has to be collected first", failures.items())
            self._on_start(about["run"])
            start_job(plan, self._fleet, about)
        return JobFollower(self._fleet, self._collector.folder(about["run"]), self._events).follow(about, bool(checked))

    def _latest(self) -> tuple[RunStore, str]:
        """Earlier runs that nobody has are collected on the way."""
        if not any(API_SERVER in seen.entities for seen in self._fleet.observations.values()):
            self._fleet.require_all("the API server was not found")
        inventory = self._inventory()
        if not inventory:
            raise DeployError("there is no run to attach to. Start one with `deploy run`.")
        store = max(inventory, key=lambda each: (inventory[each][-1].is_running, inventory[each][-1].name))
        latest = inventory[store].pop()
        self._collect(inventory)
        return store, latest.name

    def _inventory(self) -> Inventory:
        inventory, failures = take_inventory(run_stores(self._fleet))
        if failures:
            causes = [(store.device, cause) for store, cause in failures.items()]
            raise DeviceErrors("not every device can say which runs it has", causes)
        return inventory

    def _collect(self, inventory: Inventory) -> None:
        if failures := self._collector.collect(inventory):
            causes = [(store.device, cause) for store, cause in failures.items()]
            raise DeviceErrors("an earlier run has to be collected first, and could not be", causes)

    def _start(self, checked: Checked, resume: bool | Path) -> tuple[RunStore, str]:
        api = ApiServer(self._fleet)
        fleet, plan = self._fleet, self._plan(checked)
        require_ready(plan, fleet)
        self._collect(self._inventory())
        earlier = (
            find_run(self._runs, self._chosen.cluster.name, None if resume is True else resume) if resume else None
        )
        if any(entity.file for entity in plan.topology.entities.values()):
            self._events.step("Reading the sources' own files on their devices")
            told = checked.warnings()
            classes = tuple(earlier.record.get("classes", ())) if earlier else ()
            checked = check(self._chosen.cluster, needs_data=True, remote=DeviceData(plan, fleet), classes=classes)
            for text in dict.fromkeys(checked.warnings()):
                if text not in told:
                    self._events.warning(text)
            plan = self._plan(checked)
        experiment, recipe, start = checked.experiment, Recipe.of(checked), Start(dict(checked.initial_weights))
        assert experiment
        about = self._about()
        about |= {"seed": experiment.seed, "classes": experiment.data.classes, "recipe": recipe.digest}
        about["ingredients"] = asdict(recipe)
        if earlier:
            start, about["resumes"] = resumed(earlier, checked), earlier.folder.name
            self._events.step(f"Resuming {earlier.folder.name} {start.describe(experiment)}")
        request = prepare_run(checked, plan, start, fleet, self._events)
        name, store = about["run"], RunStore(fleet, api.connection, api.device)
        number = store.stage(name, run_inputs(checked, plan, start), self._events)
        for file, path in start.inherited.items():  # which spares fetching them again
            self._collector.folder(name).store(file, File.of(path).chunks())
        begin_usage(fleet, name)
        self._on_start(name)
        start_run(checked, api, number, request, about | {"versions": _versions(plan)})
        fleet.unlock()
        return store, name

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
