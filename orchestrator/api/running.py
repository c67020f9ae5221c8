"""Start a run on a cluster that is up."""

import platform
from collections.abc import Callable
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.api.about import about_new_run
from orchestrator.api.selection import Selection
from orchestrator.compiler.build import Checked, check
from orchestrator.compiler.files import File
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.usage import begin_usage
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan.plan import Plan
from orchestrator.fleet.plan.planner import make_plan
from orchestrator.results.recipe import Recipe
from orchestrator.results.resume import Start, find_run, resumed
from orchestrator.runs.collector import Collector, require_inventory
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.jobs import require_idle, start_job
from orchestrator.runs.run_store import RunStore
from orchestrator.runs.start import prepare_run, require_ready, run_inputs, start_run


class RunStarter:
    def __init__(self, chosen: Selection, fleet: Fleet, events: Events, on_start: Callable[[str], None]) -> None:
        self._chosen = chosen
        self._fleet = fleet
        self._events = events
        self._on_start = on_start
        self._collector = Collector(fleet, chosen.runs, events)

    def job(self, checked: Checked) -> dict[str, Any]:
        """Starts a playbook's job. Returns the first fields of its record."""
        about, plan = about_new_run(self._chosen), self._plan(checked)
        require_idle(plan, self._fleet)
        if failures := self._collector.collect_job():
            raise DeviceErrors("an earlier job's output has to be collected first", failures.items(), "not_collected")
        self._on_start(about["run"])
        start_job(plan, self._fleet, about)
        return about

    def experiment(self, checked: Checked, resume: bool | Path) -> tuple[RunStore, str]:
        """Returns where the run is kept, and its name."""
        api = ApiServer(self._fleet)
        fleet, plan = self._fleet, self._plan(checked)
        require_ready(plan, fleet)
        self._collector.collect_earlier(require_inventory(fleet))
        earlier = (
            find_run(self._chosen.runs, self._chosen.cluster.name, None if resume is True else resume)
            if resume
            else None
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
        about = about_new_run(self._chosen)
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
