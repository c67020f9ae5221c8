"""The steps of `plan` and `up`."""

import functools
from dataclasses import replace

from orchestrator.compiler.build import Checked
from orchestrator.errors import UsageError
from orchestrator.events import Events
from orchestrator.fleet.apply import apply
from orchestrator.fleet.change import Change
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.obstacles import Consent, find_obstacles
from orchestrator.fleet.parallel import DeviceErrors
from orchestrator.fleet.plan import Plan
from orchestrator.fleet.planner import make_plan
from orchestrator.fleet.saved_plan import SavedPlan
from orchestrator.verbs.selection import Selection
from orchestrator.wording import some


class Rollout:
    def __init__(self, chosen: Selection, checked: Checked, consent: Consent, events: Events) -> None:
        self._chosen, self._checked, self._consent, self._events = chosen, checked, consent, events
        self._keys = functools.cache(chosen.keys)  # read late, since an `up` that went first may have made them
        self._hashing = checked.bundle  # while the devices are logged in to

    def preview(self) -> Plan:
        with self._chosen.fleet(at_next_up=True) as fleet:
            return self._plan(fleet)

    def perform(self, claim: Claim, saved: SavedPlan | None, timeout: float, rolls_back: bool) -> Plan:
        chosen, groundwork = self._chosen, self._provision(saved)
        with chosen.fleet(claim=claim) as fleet:
            plan = self._feasible_plan(fleet, None if groundwork else saved)
            plan = replace(plan, groundwork=groundwork + plan.groundwork)
            self._events.planned(plan)
            chosen.remember(fleet.hosts.values(), plan.topology)
            self._keys().save()
            apply(plan, fleet, self._checked.playbook.spec, timeout, rolls_back, self._events)
            chosen.remember([*fleet.hosts.values(), *fleet.unreachable_retired], plan.topology, is_done=True)
            return plan

    def _provision(self, saved: SavedPlan | None) -> list[Change]:
        chosen = self._chosen
        changes = chosen.target.changes()
        if chosen.only and (others := {change.device for change in changes} - set(chosen.only)):
            raise UsageError(f"the containers of {some(sorted(others))} have to change too. Drop --only.")
        if any(saved or change.action != "start" for change in changes):
            with chosen.fleet(at_next_up=True) as fleet:  # a refusal must come before any container is replaced
                self._feasible_plan(fleet, saved)
        if changes:
            chosen.remember([], chosen.place(None, self._events))  # so that `down` finds them, whatever fails next
        if chosen.cluster.autostart and chosen.target.name != "ssh":
            self._events.warning("`autostart` holds only on real devices")
        chosen.target.provision(self._events)
        return changes

    def _feasible_plan(self, fleet: Fleet, saved: SavedPlan | None) -> Plan:
        fleet.require_all("nothing was changed", offers_without=True)
        plan = self._plan(fleet)
        if saved:
            saved.require_same(plan)
        if plan.obstacles:
            raise DeviceErrors("not every device can take its part, so nothing was changed", plan.obstacles)
        return plan

    def _plan(self, fleet: Fleet) -> Plan:
        plan = make_plan(self._checked, self._chosen.place(fleet, self._events), fleet, self._keys())
        for host, cause in fleet.unreachable_retired.items():
            self._events.warning(f"{host.device} has left the spec, and may still run entities at {host.ssh}: {cause}")
        uses_tls = self._checked.playbook.spec.runtime
        return replace(plan, obstacles=find_obstacles(plan, fleet, uses_tls, self._consent, self._events))
