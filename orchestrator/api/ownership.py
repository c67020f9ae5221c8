"""What a `with Project(...)` block brought up, as the devices tell it. It takes down no more than that."""

from dataclasses import dataclass, field

from orchestrator.fleet.api_server import device_with_run
from orchestrator.fleet.fleet import Fleet, observe
from orchestrator.fleet.parallel import attempt
from orchestrator.fleet.plan.plan import Plan
from orchestrator.fleet.strays import is_running
from orchestrator.runs.collector import run_stores, take_inventory


@dataclass
class Ownership:
    is_whole: bool = False  # whether nothing of the cluster was up before
    added: set[str] = field(default_factory=set)  # the entities that it started in a cluster that was
    runs: set[str] = field(default_factory=set)  # that the block started
    _up_since: set[int] = field(default_factory=set)  # a `down` and an `up` by someone else change these

    def note_plan(self, plan: Plan, fleet: Fleet) -> None:
        """Called under the devices' locks, just before each `up` of the block changes them."""
        if self._is_replaced(fleet):
            self.is_whole = False
            self.added = set()
        self._up_since = set()
        entities = [each for seen in fleet.observations.values() for each in seen.entities.values()]
        entities += [each for stray in fleet.strays for each in stray.entities.values()]
        alive = {each["name"] for each in entities if is_running(each)}
        # A job's cluster is up without any process.
        is_job = any(device.release.job for device in plan.devices.values())
        is_installed = is_job and any(seen.deployment for seen in fleet.observations.values())
        if not alive and not is_installed and not fleet.only:
            self.is_whole = True
        self.added |= {unit.name for device in plan.devices.values() for unit in device.start} - alive

    def note_outcome(self, fleet: Fleet) -> None:
        observations = attempt(fleet.connections.values(), observe)[0].values()
        self._up_since = {seen.up_since for seen in observations if seen.up_since}

    def reason_to_leave(self, fleet: Fleet) -> str | None:
        if self._is_replaced(fleet):
            return "another command has brought it up afresh"
        if device_with_run(fleet) and not self._owns_run(fleet):
            return "a run that this block did not start is in progress"
        return None

    def _is_replaced(self, fleet: Fleet) -> bool:
        now = {seen.up_since for seen in fleet.observations.values() if seen.up_since}
        return bool(now and self._up_since) and now.isdisjoint(self._up_since)

    def _owns_run(self, fleet: Fleet) -> bool:
        from orchestrator.runs.jobs import uncollected_job  # slow to import, and `up` does without it

        inventory, _ = take_inventory(run_stores(fleet))
        names = {run.name for runs in inventory.values() for run in runs if run.is_running}
        if job := uncollected_job(fleet):
            names.add(job.run)
        return bool(names) and names <= self.runs
