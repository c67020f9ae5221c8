"""Copy the runs that nobody followed to their end into runs/, before anything can remove them from their device.

What reads a record is imported only when there is one to read, since `up` mostly has none.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.agent import jobs
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.teardown import device_names
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, attempt
from orchestrator.runs.run_store import RunStore, StoredRun

if TYPE_CHECKING:
    from orchestrator.results.folder import RunFolder

STOP_SECONDS = 10  # how long a run that was asked to stop may take over it
Inventory = dict[RunStore, list[StoredRun]]


def run_stores(fleet: Fleet) -> list[RunStore]:
    """The API server may once have been on any device."""
    return [RunStore(fleet, connection, name) for connection, names in device_names(fleet).items() for name in names]


def take_inventory(stores: Iterable[RunStore]) -> tuple[Inventory, dict[RunStore, Cause]]:
    """The stores that have any runs, and why others could not be read."""
    found, failures = attempt(stores, RunStore.runs)
    return {store: runs for store, runs in found.items() if runs}, failures


def require_inventory(fleet: Fleet) -> Inventory:
    inventory, failures = take_inventory(run_stores(fleet))
    if failures:
        causes = [(store.device, cause) for store, cause in failures.items()]
        raise DeviceErrors("not every device can say which runs it has", causes, "not_collected")
    return inventory


def latest_run(fleet: Fleet, inventory: Inventory) -> tuple[RunStore, StoredRun]:
    """The one in progress, if there is one."""
    if not any(API_SERVER in seen.entities for seen in fleet.observations.values()):
        fleet.require_all("the API server was not found")
    if not inventory:
        raise DeployError("there is no run to attach to. Start one with `deploy run`.", "no_run")
    latest = [(store, runs[-1]) for store, runs in inventory.items()]
    return max(latest, key=lambda each: (each[1].is_running, each[1].name))


class Collector:
    def __init__(self, fleet: Fleet, runs: Path, events: Events) -> None:
        self._fleet = fleet
        self._runs = runs
        self._events = events
        self.collected: list[Path] = []
        self._announced: set[str] = set()

    def folder(self, run: str) -> "RunFolder":
        from orchestrator.results.folder import RunFolder

        return RunFolder(self._runs / Path(run).name)

    def collect(self, inventory: Inventory, *, stops_runs: bool = False) -> dict[RunStore, str]:
        """Returns why a store still has a run that is not here. One in progress is left alone, unless `stops_runs`."""
        failures = {}
        for store, runs in inventory.items():
            for run in runs:
                if run.is_running and not stops_runs:
                    continue
                try:
                    self._collect(store, run)
                except DeployError as error:
                    failures[store] = f"the run {run.name} was not collected: {error}"
                except OSError as error:
                    failures[store] = self._unsaved(f"the run {run.name}", error)
        return failures

    def collect_earlier(self, inventory: Inventory) -> None:
        if failures := self.collect(inventory):
            causes = [(store.device, cause) for store, cause in failures.items()]
            raise DeviceErrors("an earlier run has to be collected first, and could not be", causes, "not_collected")

    def collect_all_but_latest(self) -> tuple[RunStore, str]:
        """Returns where the latest run is kept, and its name."""
        inventory = require_inventory(self._fleet)
        store, latest = latest_run(self._fleet, inventory)
        inventory[store].remove(latest)
        self.collect_earlier(inventory)
        return store, latest.name

    def collect_job(self, among: Mapping[str, Connection] | None = None, *, stops: bool = False) -> dict[str, str]:
        """Its output so far, which the next job or a purge would remove. Returns why devices still have theirs.

        If it `stops` a running job, what that writes as it ends is collected too.
        """
        from orchestrator.runs.jobs import JobFollower, uncollected_job

        job = uncollected_job(self._fleet, among)
        if not job:
            return {}
        try:
            follower = JobFollower(job, self._fleet, self._runs, Events(), among)
            self._events.step(f"Collecting the job's output into {follower.folder.path}")
            result = follower.cancel() if stops else follower.collect()
        except OSError as error:
            return dict.fromkeys(among or self._fleet.connections, self._unsaved("the job's output", error))
        if follower.unsaved:
            return {
                device: f"the job's files were not collected: {cause}" for device, cause in follower.unsaved.items()
            }
        if not result.typed.collected:  # Once one device is lost, no files are fetched from any.
            cause = f"the job's files were not collected: {result.error}"
            return dict.fromkeys(among or self._fleet.connections, cause)
        self.collected.append(result.folder)
        return {}

    def collect_job_left_behind(self) -> dict[str, str]:
        """The same, from the hosts that devices have left, and from under the names that they once had."""
        holders: dict[str, Connection] = {}
        failures: dict[str, str] = {}
        for connection, names in device_names(self._fleet).items():
            for name in names:
                if self._fleet.connections.get(name) is connection:
                    continue
                try:
                    if connection.call_as(name, jobs.uncollected):
                        holders[name] = self._fleet.connection_as(name, connection)
                except DeployError as error:
                    failures[name] = f"the job's files were not collected: {error}"
        return failures | (self.collect_job(among=holders, stops=True) if holders else {})

    def _unsaved(self, what: str, error: OSError) -> str:
        return f"{what} cannot be saved in {self._runs}: {error.strerror}. Check its permissions and the free space."

    def _collect(self, store: RunStore, run: StoredRun) -> None:
        from orchestrator.runs.follower import Follower

        folder = self.folder(run.name)
        if run.is_collected and not folder.path.exists():
            return  # another checkout has it, or the user has deleted it
        if folder.is_collected():
            if not run.is_collected:
                store.mark_collected(run.name)
            return
        if run.is_running:
            self._events.step(f"Stopping the run {run.name}")
            store.cancel(run.name)
        if run.name not in self._announced:
            self._announced.add(run.name)
            self._events.step(f"Collecting the run {run.name} from {store.device} into {folder.path}")
        Follower(run.name, store, self._fleet, folder, Events()).collect(STOP_SECONDS)
        self.collected.append(folder.path)
