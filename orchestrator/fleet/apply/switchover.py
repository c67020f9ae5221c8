"""Move every device to a deployment that it already holds, and back again unless all becomes ready."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.agent import commands, deployments, lifecycle, serve
from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.readiness import await_ready
from orchestrator.fleet.connection import LEASE_SECONDS
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.homes import HOME_CODES
from orchestrator.fleet.parallel import DeviceErrors, attempt, on_each
from orchestrator.fleet.strays import Stray
from orchestrator.protocol.agent_calls import Command, Deployment, DeploymentScope, Link, UnitRecord
from orchestrator.protocol.live_files import LAYOUT_FILE
from orchestrator.wording import count

STEP_SECONDS = 60


@dataclass(frozen=True)
class Move:
    release: str | None  # None leaves it as it is
    stop: list[str]
    start: list[UnitRecord]
    links: dict[str, list[Link]]  # the entities that must become ready, each with the links to try
    step: Command | None  # what runs once all are
    is_repair: bool = False


def links_of(deployment: Deployment) -> dict[str, list[Link]]:
    return {name: unit["links"] for name, unit in deployment["units"].items()}


class Switchover:
    def __init__(
        self, fleet: Fleet, moves: dict[str, Move], timeout: float, step_seconds: float, events: Events
    ) -> None:
        self._fleet = fleet
        self._moves = moves
        self._timeout = timeout
        self._step_seconds = step_seconds
        self._events = events
        self._moving = {name: move for name, move in moves.items() if move.release or move.stop or move.start}
        self._is_change = not all(move.is_repair for move in moves.values())
        self._latest = max((fleet.observations[name] for name in moves), key=lambda seen: seen.deployment or 0)
        # Devices that missed the latest confirmation join that deployment, so that a rollback takes all back together.
        self._is_catching_up = all(
            name in self._latest.party and fleet.observations[name].deployment != self._latest.deployment
            for name in self._party()
        )
        is_deployed = any(seen.deployment for seen in fleet.observations.values())
        self._has_previous = self._is_change and is_deployed
        # If the command is lost, devices go back by themselves: after a first `up`, to running nothing.
        self._may_revert = self._is_change or not is_deployed
        # These have moved within a shared home. Their old host has what ran before, so it is the one to go back.
        self._handed_over: set[str] = set()
        self._no_way_back: dict[str, Cause] = {}
        has_live_files = any(LAYOUT_FILE in (seen.files or {}) for seen in fleet.observations.values())
        if has_live_files and self._is_change and not self._is_catching_up and not fleet.only:
            # Runs may change every device's live files, so all must note what a rollback goes back to.
            self._moving = moves

    def perform(self, strays: Sequence[Stray], *, rolls_back: bool) -> None:
        self._handed_over = {stray.device for stray in strays if stray.shares_slot}
        try:
            self._switch(strays)
        except DeviceErrors as error:
            if self._has_previous and rolls_back:
                raise self._revert(strays, error) from None
            if self._has_previous:
                self._confirm(strays)
                advice = "Mend the cause and run `deploy up` again, or `deploy rollback`"
            else:
                self._keep_for_inspection(strays)
                advice = "Mend the cause and run `deploy up` again, or `deploy down`"
            raise DeviceErrors(f"{error.summary}. {advice}", error.failures, error.code) from None
        self._confirm(strays)

    def _reverts(self, device: str) -> bool:
        return self._may_revert and device not in self._handed_over

    def _switch(self, strays: Sequence[Stray]) -> None:
        # Everything that stops does so before anything starts, since a port may pass between devices on one machine.
        self._stop(strays)
        fresh = [unit["name"] for move in self._moving.values() for unit in move.start]
        if fresh:
            self._events.step(f"Starting {count(len(fresh), 'entity', 'entities')}")

        def commit(name: str) -> None:
            move = self._moving[name]
            self._fleet.connections[name].call(
                deployments.commit, release=move.release, start=move.start, may_revert=self._reverts(name)
            )

        on_each(self._moving, commit, "not every device switched to the new release")
        links = {name: move.links for name, move in self._moves.items()}
        await_ready(links, self._fleet, self._timeout, fresh)
        switched_while_running = any(move.release and move.links.keys() - fresh for move in self._moving.values())
        if switched_while_running:
            # A router that kept running may have dropped its links, to load an access list, after others had answered.
            await_ready(links, self._fleet, self._timeout, fresh)
        self._run_steps({name: move.step for name, move in self._moves.items()}, again=bool(fresh))
        if self._has_previous:  # one that has been waiting for the others may have been lost meanwhile
            on_each(
                self._moving,
                lambda name: self._fleet.connections[name].call(serve.ping),
                "not every device is still there",
            )

    def _stop(self, strays: Sequence[Stray]) -> None:
        def stop_stray(index: int) -> None:
            stray = strays[index]
            names = list(stray.entities)
            try:
                stray.connection.call_as(stray.device, deployments.begin, names, may_revert=self._may_revert)
            except DeployError as error:
                if error.code not in HOME_CODES or stray.shares_slot:
                    raise
                # A home that is full or read-only may be the very reason for the move.
                stray.connection.call_as(stray.device, lifecycle.stop, names)
                self._no_way_back[stray.device] = error.cause.prefixed("it did not go back to its old home")

        def stop_own(device: str) -> None:
            move = self._moving[device]
            running = self._fleet.observations[device].entities
            if names := [*move.stop, *(unit["name"] for unit in move.start if unit["name"] in running)]:
                self._fleet.connections[device].call(deployments.begin, names, may_revert=self._reverts(device))

        # Strays come first. In a shared home, their device's new host would remove the records that find them.
        failures = [(strays[index].device, why) for index, why in attempt(range(len(strays)), stop_stray)[1].items()]
        failures = failures or list(attempt(self._moving, stop_own)[1].items())
        if failures:
            raise DeviceErrors("not every old entity stopped", failures, "not_stopped")

    def _run_steps(self, steps: dict[str, Command | None], again: bool) -> None:
        jobs = {name: step for name, step in steps.items() if step}

        def run(name: str) -> None:
            self._fleet.connections[name].call(
                commands.run_step, job=jobs[name], seconds=self._step_seconds, again=again
            )

        on_each(jobs, run, "every entity is ready, but the playbook's last step failed")

    def _party(self) -> list[str]:
        """The devices that record a new deployment. One that is only repaired keeps the one that it has."""
        return [
            name
            for name in self._moves
            if (self._is_change and name in self._moving) or not self._fleet.observations[name].deployment
        ]

    def _confirm(self, strays: Sequence[Stray]) -> None:
        party = self._party()
        number = self._latest.deployment
        if not self._is_catching_up:
            number = max(int(time.time() * 1000), (number or 0) + 1)
        about: DeploymentScope = {"party": party}
        if not self._fleet.only:
            about["entities"] = [name for move in self._moves.values() for name in move.links]
        prunes = not self._fleet.target.makes_devices
        is_first = self._is_catching_up and all(
            seen.up_since in (None, number) for seen in self._fleet.observations.values()
        )

        def confirm(name: str) -> None:
            self._fleet.connections[name].call(
                deployments.confirm,
                number if name in party else None,
                about,
                has_previous=self._has_previous and not is_first and name not in self._handed_over,
                prunes_environments=prunes,
            )

        on_each(
            dict.fromkeys([*party, *self._moving]),
            confirm,
            "the new release was ready, but a device that did not hear so goes back. Run `deploy up` again",
        )
        for stray in strays:
            if not stray.shares_slot:
                stray.connection.call_as(stray.device, lifecycle.stop, names=None)

    def _keep_for_inspection(self, strays: Sequence[Stray]) -> None:
        """A release that failed, with none before it, stays as it is. It is no deployment."""
        places = [(self._fleet.connections[name], name) for name in self._moving]
        places += [(stray.connection, stray.device) for stray in strays]
        reachable = [(connection, device) for connection, device in places if not connection.is_lost]
        attempt(reachable, lambda place: place[0].call_as(place[1], deployments.keep))

    def _revert(self, strays: Sequence[Stray], error: DeviceErrors) -> DeviceErrors:
        self._events.step("Putting the previous release back")
        reachable = [name for name in self._moves if not self._fleet.connections[name].is_lost]
        own = [name for name in reachable if name not in self._handed_over]
        restored, failures = attempt(own, lambda name: self._fleet.connections[name].call(deployments.revert))
        outcomes: dict[str, str] = {name: cause.prefixed("it did not go back") for name, cause in failures.items()}
        outcomes |= {
            name: f"it goes back by itself, within {LEASE_SECONDS} s" for name in self._moving if name not in reachable
        }
        outcomes |= self._no_way_back
        for stray in strays:
            try:
                stray.connection.call_as(stray.device, deployments.revert)
            except DeployError as failure:
                outcomes[stray.device] = failure.cause.prefixed("it did not go back")
        verdict = (
            "The previous release is back on the others" if outcomes else "The previous release is back everywhere"
        )
        try:
            if not outcomes:
                links = {device: links_of(deployment) for device, deployment in restored.items()}
                await_ready(links, self._fleet, self._timeout, fresh=[])
                self._run_steps({name: now["step"] for name, now in restored.items()}, again=True)
        except DeviceErrors as unready:
            verdict += ", but is not ready either"
            outcomes |= {name: f"with the previous release, {cause}" for name, cause in unready.failures}
        summary = f"{error.summary}. {verdict}. Mend the cause and try again"
        return DeviceErrors(summary, [*error.failures, *outcomes.items()], error.code)
