"""The steps of `plan` and `up`."""

import functools
from dataclasses import replace

from orchestrator.api.containers import empty_containers
from orchestrator.api.leftovers import Leftovers
from orchestrator.api.ownership import Ownership
from orchestrator.api.selection import Selection
from orchestrator.compiler.build import Checked
from orchestrator.domain.topology import API_SERVER
from orchestrator.errors import Cause, UsageError
from orchestrator.events import Events
from orchestrator.fleet.apply.apply import apply
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.homes import try_home
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.parallel import DeviceErrors, attempt
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.plan.needs import is_essential
from orchestrator.fleet.plan.obstacles import Consent, find_obstacles
from orchestrator.fleet.plan.plan import Plan
from orchestrator.fleet.plan.planner import make_plan
from orchestrator.fleet.plan.saved_plan import SavedPlan
from orchestrator.fleet.targets.target import DeviceHost
from orchestrator.runs.collector import Collector, Inventory
from orchestrator.runs.run_store import RunStore
from orchestrator.spec.resolve.without import leave_out
from orchestrator.wording import some

_REFUSED = "not every device can take its part, so nothing was changed"


class Rollout:
    def __init__(self, chosen: Selection, checked: Checked, consent: Consent, events: Events) -> None:
        self._chosen = chosen
        self._checked = checked
        self._consent = consent
        self._events = events
        # The keys are read only when they are needed, since an `up` that had the lock first may have made them.
        self._keys = functools.cache(chosen.keys)
        # This starts hashing the playbook's files, which goes on while the devices are logged in to.
        self._hashing = checked.bundle

    def preview(self) -> Plan:
        from orchestrator.results.privacy.accounts import forecast  # `up` has no use for it

        privacy = forecast(self._checked, self._chosen.runs)
        with self._chosen.fleet(at_next_up=True) as fleet:
            return replace(self._plan(fleet), privacy=privacy)

    def perform(
        self, claim: Claim, saved: SavedPlan | None, timeout: float, rolls_back: bool, ownership: Ownership | None
    ) -> Plan:
        chosen = self._chosen
        groundwork = self._provision(saved, ownership)
        with chosen.fleet(claim=claim) as fleet:
            # With groundwork, the saved plan was compared before the containers changed.
            plan = self._feasible_plan(fleet, None if groundwork else saved)
            plan = replace(plan, groundwork=groundwork + plan.groundwork)
            self._events.planned(plan)
            # Packages take long to send, so a home that could not use them is refused first.
            if problems := _home_problems(plan, fleet, [name for name, each in plan.devices.items() if each.install]):
                raise DeviceErrors(_REFUSED, problems, "refused")
            self._collect_endangered_runs(plan, fleet)
            if ownership:
                ownership.note_plan(plan, fleet)
            hosts = [host for host in chosen.last_up.hosts if host not in fleet.old_addresses]
            chosen = replace(chosen, last_up=replace(chosen.last_up, hosts=hosts))
            chosen.remember(fleet.hosts.values(), plan.topology)
            self._keys().save()
            self._apply(plan, fleet, timeout, rolls_back)
            Leftovers(chosen, self._events).update(add=fleet.left_behind(), drop=fleet.hosts.values())
            chosen.remember([*fleet.hosts.values(), *fleet.unreachable_retired], plan.topology, is_done=True)
            if ownership:
                ownership.note_outcome(fleet)
            return plan

    def _apply(self, plan: Plan, fleet: Fleet, timeout: float, rolls_back: bool) -> None:
        try:
            apply(plan, fleet, self._checked.playbook.spec, self._events, timeout=timeout, rolls_back=rolls_back)
        except DeviceErrors as error:
            failed = [name for name, text in error.failures if isinstance(text, Cause) and name in plan.devices]
            problems = _home_problems(plan, fleet, [name for name in failed if not fleet.connections[name].is_lost])
            raise DeviceErrors(error.summary, [*error.failures, *problems], error.code) from None

    def _provision(self, saved: SavedPlan | None, ownership: Ownership | None) -> list[Change]:
        chosen = self._chosen
        changes = chosen.target.changes()
        if chosen.only and (others := {change.device for change in changes} - set(chosen.only)):
            raise UsageError(f"the containers of {some(sorted(others))} have to change too. Drop --only.")
        removed = [change.device for change in changes if change.action != "start"]
        if removed or (saved and changes):
            with chosen.fleet(at_next_up=True) as fleet:  # a refusal must come before any container is replaced
                self._feasible_plan(fleet, saved)
                _require_collected(empty_containers(fleet, removed, Collector(fleet, chosen.runs, self._events)))
        if ownership and changes and chosen.target.absent(at_next_up=False) >= set(chosen.cluster.devices):
            ownership.is_whole = True  # the containers are its own, even if nothing gets to start in them
        if changes:
            chosen.remember([], chosen.place(None, self._events))  # so that `down` finds them, whatever fails next
        if chosen.cluster.autostart and chosen.target.name != "ssh":
            self._events.warning("`autostart` holds only on real devices")
        chosen.target.provision(self._events)
        return changes

    def _collect_endangered_runs(self, plan: Plan, fleet: Fleet) -> None:
        """A device that the API server leaves may never be visited again."""
        inventory: Inventory = {}
        for stray in fleet.strays:
            if API_SERVER in stray.entities:
                store = RunStore(fleet, stray.connection, stray.device)
                inventory[store] = store.runs()
        for name, device in plan.devices.items():
            store = RunStore(fleet, fleet.connections[name], name)
            is_running = API_SERVER in fleet.observations[name].entities
            if API_SERVER in device.stop:
                inventory[store] = store.runs()
            elif is_running and any(unit.name == API_SERVER for unit in device.start):
                # Release 0.1.0 has a run's record only in the memory of the process that is about to restart.
                inventory[store] = [run for run in store.runs() if not run.has_state]
        failures = Collector(fleet, self._chosen.runs, self._events).collect(inventory, stops_runs=True)
        for store, cause in failures.items():
            self._events.warning(f"{store.device}: {cause} Its files stay there, for `deploy run --attach` or `down`")

    def _feasible_plan(self, fleet: Fleet, saved: SavedPlan | None) -> Plan:
        fleet.require_all("nothing was changed", offers_without=self._can_do_without(tuple(fleet.unreachable)))
        plan = self._plan(fleet)
        if saved:
            saved.require_same(plan)
        if plan.obstacles:
            raise DeviceErrors(_REFUSED, plan.obstacles, "refused")
        return plan

    def _can_do_without(self, devices: tuple[str, ...]) -> bool:
        if not devices:
            return False
        try:
            leave_out(self._chosen.cluster, devices, must_work=True)
        except UsageError:
            return False
        return True

    def _plan(self, fleet: Fleet) -> Plan:
        plan = make_plan(self._checked, self._chosen.place(fleet, self._events), fleet, self._keys(), self._events)
        for host, cause in fleet.unreachable_retired.items():
            self._events.warning(
                f"{_fate(host, fleet)}, and may still run entities at {host.where}: {cause} "
                "If that host is gone for good: `deploy down --forget`"
            )
        self._warn_of_files_left(fleet)
        uses_tls = self._checked.playbook.spec.runtime
        return replace(plan, obstacles=find_obstacles(plan, fleet, self._consent, self._events, uses_tls=uses_tls))

    def _warn_of_files_left(self, fleet: Fleet) -> None:
        """It is said at the move, and after a `down`. Other commands do not repeat it."""
        hosts = fleet.left_behind()
        if not self._chosen.last_up.hosts:
            current = {host.place for host in fleet.everyone.values()}
            idle = Leftovers(self._chosen, self._events).idle()
            hosts += [
                host for host in idle if host.place not in current and host.device not in self._chosen.cluster.left_out
            ]
        for host in hosts:
            self._events.warning(f"{_fate(host, fleet)}. Its files stay at {host.where}, until `deploy down --purge`")


def _fate(old: DeviceHost, fleet: Fleet) -> str:
    now = fleet.everyone.get(old.device)
    return f"{old.device} has moved to {now.where}" if now else f"{old.device} has left the spec"


def _home_problems(plan: Plan, fleet: Fleet, devices: list[str]) -> list[tuple[str, Cause]]:
    reports, _ = attempt(devices, lambda name: try_home(fleet.connections[name]))
    return [
        (name, cause)
        for name, report in reports.items()
        for ability, cause in report.problems.items()
        if is_essential(ability, plan.devices[name].release)
    ]


def _require_collected(failures: dict[str, str]) -> None:
    if failures:
        raise DeviceErrors(
            "a container has the only copy of a run, so none was replaced", failures.items(), "not_collected"
        )
