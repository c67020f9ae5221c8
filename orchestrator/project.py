"""The Python API. Each method is one verb of the command line."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from orchestrator.chaos import stage_fault
from orchestrator.compiler.build import Checked, check
from orchestrator.compiler.keys import Keys
from orchestrator.errors import DeployError, UsageError
from orchestrator.events import Events
from orchestrator.fleet.api_server import ApiServer
from orchestrator.fleet.apply import apply
from orchestrator.fleet.change import Change
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.follower import Follower
from orchestrator.fleet.logs import LogLine, read_logs
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan import Plan
from orchestrator.fleet.planner import find_obstacles, make_plan
from orchestrator.fleet.runner import require_idle, start_run
from orchestrator.fleet.status import Status, read_status
from orchestrator.fleet.teardown import tear_down
from orchestrator.formats.filenames import RUNS_FOLDER
from orchestrator.formats.topology import Topology
from orchestrator.results.record import RunFolder, RunResult, new_run_name
from orchestrator.selection import Selection, select
from orchestrator.storage import write_tree
from orchestrator.wording import some

READY_SECONDS = 60


class Project:
    """A spec and where to run it. Every call reads the files afresh, and raises DeployError when it fails."""

    def __init__(
        self,
        spec: str | os.PathLike[str] = "deploy.yaml",
        *,
        on: str | None = None,
        devices: str | os.PathLike[str] | None = None,
        accept_new_host_keys: bool = False,
        events: Events | None = None,
    ) -> None:
        self.spec = Path(spec) / "deploy.yaml" if Path(spec).is_dir() else Path(spec)
        self._on, self._devices = on, Path(devices) if devices else None
        self._accept_new_host_keys = accept_new_host_keys
        self._events = events or Events()

    def compile(self, out: str | os.PathLike[str]) -> list[Path]:
        """Write the three documents and the generated models. Uses no network."""
        chosen = self._select()
        files = check(chosen.cluster).files(self._place(chosen, None))
        write_tree(Path(out), files)
        return [Path(out, name) for name in files]

    def plan(self) -> Plan:
        """What `up` would change. Unreachable devices and obstacles are part of the result."""
        chosen = self._select()
        checked = check(chosen.cluster)
        with chosen.fleet(at_next_up=True) as fleet:
            return self._plan(chosen, checked, fleet, take_over=False)[0]

    def up(self, *, take_over: bool = False, timeout: float = READY_SECONDS) -> Plan:
        """Apply the plan, and return it once every entity is ready."""
        chosen = self._select()
        checked = check(chosen.cluster)
        groundwork = self._provision(chosen, checked, take_over)
        with chosen.fleet() as fleet:
            plan, keys = self._feasible_plan(chosen, checked, fleet, take_over)
            plan = replace(plan, groundwork=groundwork + plan.groundwork)
            self._events.planned(plan)
            chosen.remember([*fleet.hosts.values(), *chosen.remembered.hosts], plan.topology)
            keys.save()
            apply(plan, fleet, checked.playbook.spec, timeout, self._events)
            chosen.remember([*fleet.hosts.values(), *fleet.unreachable_retired], plan.topology)
            return plan

    def run(self, *, attach: bool = False) -> RunResult:
        """Run the experiment and save its results. A run that starts and then fails is returned, with `ok` false."""
        chosen = self._select()
        checked = None if attach else self._runnable(chosen)
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            api = ApiServer(fleet)
            if checked:
                name = self._start(chosen, checked, fleet, api)
            elif not (name := (api.call("latest") or {}).get("run", "")):
                raise DeployError("there is no run to attach to. Start one with `deploy run`.")
            folder = RunFolder(self.spec.parent / RUNS_FOLDER / Path(name).name)
            return Follower(name, api, folder, self._events).follow()

    def status(self) -> Status:
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            return read_status(fleet, None if chosen.cluster.problems else self._place(chosen, fleet))

    def logs(self, entities: Sequence[str] = (), *, lines: int = 50, follow: bool = False) -> Iterator[LogLine]:
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            yield from read_logs(fleet, list(chosen.cluster.entities), list(entities), lines, follow, self._events)

    def down(self, *, purge: bool = False) -> dict[str, list[str]]:
        """Stop what `up` started. Returns the entities stopped on each device."""
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        with chosen.fleet() as fleet:
            stopped, failures = tear_down(fleet, purge)
        if not chosen.target.dismantle(purge) and failures:
            summary = (
                f"entities may still be running on {some(failures)}; all others are stopped. Run `deploy down` again"
            )
            raise DeviceErrors(summary, failures.items())
        chosen.forget()
        return stopped

    def chaos(self, action: str, name: str) -> str:
        """Kill or freeze an entity, stop or cut off a simulated device, or restore either. Returns what was done."""
        chosen = self._select()
        chosen.cluster.raise_device_problems()
        return stage_fault(chosen, action, name)

    def _select(self) -> Selection:
        chosen = select(self.spec, self._on, self._devices, self._accept_new_host_keys)
        self._events.target(chosen.describe())
        return chosen

    def _place(self, chosen: Selection, fleet: Fleet | None) -> Topology:
        found = chosen.remembered.addresses | (fleet.found_addresses() if fleet else {})
        if unknown := chosen.target.undiscovered(found):
            self._events.warning(f"the address of {some(unknown)} is not known, and stands as loopback: give an `ipv4`")
        return chosen.target.place(found)

    def _plan(self, chosen: Selection, checked: Checked, fleet: Fleet, take_over: bool) -> tuple[Plan, Keys]:
        keys = Keys(chosen.memory.keys, chosen.cluster.name)
        plan = make_plan(checked, self._place(chosen, fleet), fleet, keys)
        for host, cause in fleet.unreachable_retired.items():
            self._events.warning(f"{host.device} has left the spec, and may still run entities at {host.ssh}: {cause}")
        return replace(plan, obstacles=find_obstacles(plan, checked, fleet, take_over, self._events)), keys

    def _feasible_plan(self, chosen: Selection, checked: Checked, fleet: Fleet, take_over: bool) -> tuple[Plan, Keys]:
        fleet.require_all("nothing was changed")
        plan, keys = self._plan(chosen, checked, fleet, take_over)
        if plan.obstacles:
            raise DeviceErrors("not every device can take its part, so nothing was changed", plan.obstacles)
        return plan, keys

    def _provision(self, chosen: Selection, checked: Checked, take_over: bool) -> list[Change]:
        changes = chosen.target.changes()
        if any(change.action != "start" for change in changes):
            with chosen.fleet(at_next_up=True) as fleet:  # a refusal must come before any container is replaced
                self._feasible_plan(chosen, checked, fleet, take_over)
        if changes:
            chosen.remember([], self._place(chosen, None))  # so that `down` finds the containers, whatever fails next
        chosen.target.provision(self._events)
        return changes

    def _runnable(self, chosen: Selection) -> Checked:
        checked, label = check(chosen.cluster, needs_data=True), chosen.cluster.document.label
        if not checked.experiment:
            raise UsageError(f"{label} has no experiment to run. Add `experiment`; `deploy init` writes an example.")
        if not checked.playbook.spec.runtime:
            raise UsageError(
                f"the playbook of {label} does not ship deploy's runtime, which `run` needs. Use `native`."
            )
        return checked

    def _start(self, chosen: Selection, checked: Checked, fleet: Fleet, api: ApiServer) -> str:
        assert checked.experiment
        require_idle(fleet, api)
        fleet.require_all("nothing was run")
        plan = make_plan(checked, self._place(chosen, fleet), fleet, Keys(chosen.memory.keys, chosen.cluster.name))
        name = new_run_name()
        about = {"run": name, "cluster": chosen.cluster.name, "target": chosen.target.name}
        about |= {"deploy": metadata.version("deploy-orchestrator")}
        facts = {"seed": checked.experiment.seed, "classes": checked.experiment.classes}
        start_run(name, checked, plan, fleet, api, about | facts, self._events)
        return name
