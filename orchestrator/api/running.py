"""Start a run on a cluster that is up."""

from collections.abc import Callable, Collection
from dataclasses import asdict, replace
from pathlib import Path

from orchestrator.api.about import about_new_run
from orchestrator.api.selection import Selection
from orchestrator.compiler.build import Checked
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.inspect.usage import begin_usage
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan.planner import make_plan
from orchestrator.protocol.partitions import PARTITIONS_FOLDER
from orchestrator.protocol.record import RunAbout
from orchestrator.results.privacy.accounts import open_accounts
from orchestrator.results.recipe import Recipe
from orchestrator.results.record import RunResult
from orchestrator.results.resume import Start, find_run, resumed
from orchestrator.runs.collector import Collector, require_inventory
from orchestrator.runs.device_data import DeviceData
from orchestrator.runs.jobs import require_idle, start_job
from orchestrator.runs.own_files import check_own_files
from orchestrator.runs.preparation import Preparation
from orchestrator.runs.quorum import Quorum
from orchestrator.runs.run_store import RunStore
from orchestrator.runs.start import require_not_busy, run_inputs, ship_run, start_run, versions


def can_spare(chosen: Selection, devices: Collection[str]) -> bool:
    """Whether a run can start without these devices. It is asked before all addresses are known, and needs none."""
    if chosen.runs_a_job:
        return False
    return Quorum(chosen.cluster, chosen.target.place(chosen.last_up.addresses)).can_spare(devices)


class RunStarter:
    def __init__(self, chosen: Selection, fleet: Fleet, events: Events, on_start: Callable[[str], None]) -> None:
        self._chosen = chosen
        self._fleet = fleet
        self._events = events
        self._on_start = on_start
        self._collector = Collector(fleet, chosen.runs, events)

    def job(self, checked: Checked) -> RunAbout:
        """Starts a playbook's job. Returns the first fields of its record."""
        about = about_new_run(self._chosen)
        plan = make_plan(
            checked, self._chosen.place(self._fleet, self._events), self._fleet, self._chosen.keys(), self._events
        )
        require_idle(plan, self._fleet)
        if failures := self._collector.collect_job():
            raise DeviceErrors("an earlier job's output has to be collected first", failures.items(), "not_collected")
        self._on_start(about.run)
        start_job(plan, self._fleet, about)
        return about

    def experiment(self, checked: Checked, resume: bool | Path) -> tuple[RunStore, str]:
        """Returns where the run is kept, and its name."""
        fleet, events = self._fleet, self._events
        api = ApiServer(fleet)
        require_not_busy(fleet)
        preparation = Preparation(checked, self._chosen.place(fleet, events), fleet, self._chosen.keys(), events)
        preparation.perform()
        self._collector.collect_earlier(require_inventory(fleet))
        earlier = self._run_to_resume(resume)
        device_data = DeviceData(preparation.releases, fleet)
        classes = tuple(earlier.record.get("classes", ())) if earlier else ()
        checked, left_out = check_own_files(checked, device_data, classes, events)
        experiment = checked.experiment
        assert experiment
        start = Start(dict(checked.initial_weights))
        if earlier:
            start = resumed(earlier, checked)
            events.step(f"Resuming {earlier.folder.name} {start.describe(experiment)}")
        documents = checked.files(preparation.topology)
        request = ship_run(checked, documents, start, preparation, device_data, fleet, events)
        for text in preparation.warnings():
            events.warning(text)
        recipe = Recipe.of(checked)
        about = about_new_run(self._chosen)
        about = replace(
            about,
            absent=preparation.absent,
            left_out=left_out,
            seed=experiment.seed,
            classes=list(experiment.data.classes),
            recipe=recipe.digest,
            ingredients=asdict(recipe),
            resumes=earlier.folder.name if earlier else None,
            versions=versions(preparation.releases),
            privacy=open_accounts(checked, about.run, earlier, self._chosen.runs),
        )
        name = about.run
        request = replace(request, run=name, privacy=about.privacy)
        store = RunStore(fleet, api.connection, api.device)
        inputs = run_inputs(checked, documents, start)
        number = store.stage(name, inputs, events)
        for file, content in inputs.items():
            if file in start.inherited or file.startswith(PARTITIONS_FOLDER):  # This spares fetching them again.
                self._collector.folder(name).store(file, content.chunks())
        for file, content in checked.model_files().items():  # They may be large, so they do not go by the API server.
            self._collector.folder(name).store(file, content.chunks())
        begin_usage(fleet, name)
        self._on_start(name)
        start_run(checked, api, number, request, about)
        fleet.unlock()
        return store, name

    def _run_to_resume(self, resume: bool | Path) -> RunResult | None:
        if not resume:
            return None
        return find_run(self._chosen.runs, self._chosen.cluster.name, None if resume is True else resume)
