"""Get a cluster that is up ready for a run: give its devices the run's models and groups, and see who is there."""

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.agent import amendments
from orchestrator.compiler.build import Checked
from orchestrator.compiler.release.builder import with_checksums
from orchestrator.compiler.release.keys import Keys
from orchestrator.compiler.release.release import CERTIFICATE, SECRET, Release, Unit
from orchestrator.domain.topology import Topology
from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.apply.readiness import ReadyClock, find_unready, last_log_lines, why_unready
from orchestrator.fleet.apply.transfer import send
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, attempt
from orchestrator.fleet.plan.plan import changed_parts
from orchestrator.fleet.plan.planner import build_releases
from orchestrator.protocol.agent_calls import EntityReport, UnreadyEntity
from orchestrator.protocol.filenames import access_file
from orchestrator.protocol.live_files import LAYOUT_FILE, workers_file
from orchestrator.runs.quorum import Attendance, Quorum
from orchestrator.storage import short_hash
from orchestrator.wording import some

READY_SECONDS = 20
RESTART_SECONDS = 60  # for an entity that is on its way back. A supervisor pauses for up to 30 s between tries
GRACE_SECONDS = 5  # for one that was not ready to begin with, if the run can do without it
NOTICE_SECONDS = 1
PAUSE_SECONDS = 0.05  # a device with a dead entity answers at once
_RETURNING = ("starting", "restarting")
_LASTING = ("dead", "unresponsive")  # states that only `up` mends


@dataclass(frozen=True)
class Absence:
    """Why an entity or a worker is not ready."""

    device: str
    state: str
    cause: str
    log: str = ""  # its last lines, as an error shows them


class Preparation:
    """It starts from the spec's `topology`, and moves the servers that are away."""

    def __init__(self, checked: Checked, topology: Topology, fleet: Fleet, keys: Keys, events: Events) -> None:
        self._checked = checked
        self._fleet = fleet
        self._keys = keys
        self._events = events
        self._declared = self.topology = with_checksums(topology, checked.torchscripts)
        self._quorum = Quorum(checked.cluster, self.topology)
        self._workers_in_phases = self._quorum.workers_in_phases()
        self.releases = build_releases(checked, self.topology, fleet, keys, events)
        self._held = {device: dict(seen.files or {}) for device, seen in fleet.observations.items()}
        self._absent: dict[str, Absence] = {}

    def check(self) -> None:
        """Raises unless the cluster that is up can take this run. It changes nothing."""
        self._require_reached()
        self._require_current()

    def perform(self) -> None:
        """Afterwards all that the run needs is ready, with the run's models and groups."""
        self.check()
        self._excuse_lasting_faults()
        self._move_servers()
        while True:
            has_new_access = self._send_live_files()
            self._await_ready()
            if has_new_access:  # a router drops its links to load a list, maybe after others have answered
                self._await_ready()
            if not self._move_servers():
                return

    def go_without(self, lost: Mapping[str, Cause], summary: str) -> None:
        """Do without devices on which a later step has failed, if they are gone and the run can. Otherwise raise."""
        if not lost:
            return
        if not all(self._fleet.connections[device].is_lost for device in lost):
            raise DeviceErrors(summary, lost.items(), "device_failed")
        self._lose(lost, summary)
        if self._quorum.with_servers_moved(self._attendance().away) != self.topology:
            raise DeviceErrors(f"{summary}. Run again, and the group's server moves", lost.items(), "device_failed")

    @property
    def absent(self) -> dict[str, str]:
        """The entities and workers that the run starts without, and why."""
        return {name: each.cause for name, each in self._absent.items()}

    def warnings(self) -> list[str]:
        if not self._absent:
            return []
        attendance = self._attendance()
        without = attendance.workers or tuple(self._absent)
        causes = dict.fromkeys(f"{each.device}: {each.cause.rstrip('.')}" for each in self._absent.values())
        warnings = [f"the run starts without {some(without, 20)}. " + ". ".join(list(causes)[:20])]
        for name, client in self.topology.hosts.items():
            usual = self._declared.hosts[name].name
            if client.name != usual:
                cause = f"it is not ready in {usual}" if name in self._absent else f"{usual} is away"
                warnings.append(f"{name} runs in {client.name} on {client.device} for this run, since {cause}")
        return warnings

    def _attendance(self, more: Mapping[str, Absence] | None = None) -> Attendance:
        return self._quorum.attendance(self._states(more or {}))

    def _states(self, more: Mapping[str, Absence]) -> dict[str, str]:
        return {name: each.state for name, each in {**self._absent, **more}.items()}

    def _refusal(self, error: DeviceErrors, more: Mapping[str, Absence]) -> DeviceErrors:
        advice = self._quorum.advice(self._states(more))
        return DeviceErrors(f"{error.summary}. {advice}", error.failures, error.code) if advice else error

    def _on_devices(self, lost: Mapping[str, Cause]) -> dict[str, Absence]:
        entities = (each for each in self.topology.entities.values() if each.device in lost)
        return {each.name: Absence(each.device, "unreachable", lost[each.device]) for each in entities}

    def _lose(self, lost: Mapping[str, Cause], summary: str) -> None:
        absent = self._on_devices(lost)
        if lost and (self._quorum.needs_all or self._attendance(absent).shortfall):
            raise self._refusal(DeviceErrors(summary, lost.items(), "device_failed"), absent)
        self._absent |= absent
        # Every later step of the run goes by the fleet's connections.
        for device, cause in lost.items():
            del self._fleet.connections[device]
            self._fleet.unreachable[device] = cause

    def _require_reached(self) -> None:
        absent = self._on_devices(self._fleet.unreachable)
        if self._quorum.needs_all or self._attendance(absent).shortfall:
            try:
                self._fleet.require_all("nothing was run", offers_without=True)
            except DeviceErrors as error:
                raise self._refusal(error, absent) from None
        self._absent |= absent

    def _require_current(self) -> None:
        """What `up` decides must be as the spec says. Whose keys the entities hold does not matter."""
        stale, stopped = [], {}
        for device, release in self.releases.items():
            for name, unit in release.units.items():
                running = self._fleet.observations[device].entities.get(name)
                if running is None:
                    stopped[name] = Absence(device, "dead", f"{name} is not running")
                elif parts := self._stale_parts(unit, running):
                    stale.append((device, f"{name} has changed: {some(parts)}"))
                elif self._admits_others(device, name):
                    stale.append((device, f"{name} admits other devices or entities than the spec has"))
        if stale or self._attendance(stopped).shortfall:
            up = " ".join(["deploy up", *(f"--without {name}" for name in self._checked.cluster.left_out)])
            summary = f"the cluster is not what the spec says. Run `{up}` first, or `{up} --run`"
            failures = [*((each.device, each.cause) for each in stopped.values()), *stale]
            if not stale and (advice := self._quorum.advice(self._states(stopped))):
                device, cause = failures[-1]
                failures[-1] = device, f"{cause}. {advice}"
            raise DeviceErrors(summary, failures, "out_of_date")
        self._absent |= stopped

    def _stale_parts(self, unit: Unit, running: EntityReport) -> list[str]:
        """A run does without a secret's variable, as long as the entity has some value for it."""
        unset = {SECRET + name for name, secret in self._checked.cluster.code.secrets.items() if not secret.value}
        excused = {CERTIFICATE, *unset.intersection(running["configuration"])}
        return [part for part in changed_parts(unit, running) if part not in excused]

    def _admits_others(self, device: str, router: str) -> bool:
        """A run may change the workers on a router's list, and leave devices out. Only `up` lets a new one in."""
        files, held = self.releases[device].files, self._held[device]
        if access_file(router) not in files or self._checked.cluster.left_out:
            return False
        return all(held.get(name) != files[name].version for name in (LAYOUT_FILE, access_file(router)))

    def _excuse_lasting_faults(self) -> None:
        """Asking a frozen entity again would only cost more seconds."""
        broken = {
            name: Absence(device, entity["state"], f"{name} is not ready: {entity['detail']}")
            for device, seen in self._fleet.observations.items()
            for name, entity in seen.entities.items()
            if entity["state"] in _LASTING and not entity["unready_workers"] and name in self.releases[device].units
        }
        if not self._attendance(broken).shortfall:
            self._absent |= broken

    def _move_servers(self) -> bool:
        """Returns whether any has moved."""
        if not self._absent:
            return False
        topology = self._quorum.with_servers_moved(self._attendance().away)
        if topology == self.topology:
            return False
        self.topology = topology
        self.releases = build_releases(self._checked, topology, self._fleet, self._keys, self._events)
        return True

    def _send_live_files(self) -> bool:
        """Returns whether any router has a new access list."""
        changes = {device: self.releases[device].live_changes(self._held[device]) for device in self._fleet.connections}
        if self._checked.cluster.left_out and not self._needs_other_workers(changes):
            return False  # New access lists would only shut out the devices that this one run goes without.
        outdated = [device for device, names in changes.items() if names]
        if outdated:
            self._events.step("Sending the run's models and groups")
        _, lost = attempt(outdated, lambda device: self._amend(device, self.releases[device], changes[device]))
        self._lose(lost, "the models and groups did not reach every device, so nothing was run")
        return any(access_file(each.name) in changes.get(each.device, ()) for each in self.topology.of_kind("router"))

    def _needs_other_workers(self, changes: Mapping[str, list[str]]) -> bool:
        """A client that waits may have a worker that its router does not admit yet."""
        for client in self.topology.of_kind("client"):
            if client.device in changes:
                seen = self._fleet.observations[client.device].entities.get(client.name)
                if workers_file(client.name) in changes[client.device] or (seen and seen["state"] == "waiting"):
                    return True
        return False

    def _amend(self, device: str, release: Release, changed: list[str]) -> None:
        files = {name: release.files[name] for name in changed if name in release.files}
        removed = [name for name in changed if name not in files]
        held = {name: version for name, version in self._held[device].items() if name not in removed}
        held |= {name: file.version for name, file in files.items()}
        send(
            self._fleet.connections[device],
            self._events,
            "models",
            amendments.amend,
            list(files.values()),
            digest=short_hash(held),
            attached=[{"name": name, "size": file.size, "sha256": file.sha256} for name, file in files.items()],
            removed=removed,
        )
        self._held[device] = held

    def _await_ready(self) -> None:
        started = time.monotonic()
        clock = ReadyClock(self._fleet)
        pending = self.topology.entities.keys() - self._absent.keys()
        is_announced = False
        while unready := self._unready(pending):
            pending = {name if name in self.topology.entities else self.topology.hosts[name].name for name in unready}
            waited = time.monotonic() - started
            if not self._attendance(unready).shortfall:
                if all(waited >= self._patience(name, each) for name, each in unready.items()):
                    self._absent |= unready
                    return
            else:
                for device in {each.device for each in unready.values()} & self._fleet.connections.keys():
                    with contextlib.suppress(DeployError):  # The next look finds a device that is lost.
                        clock.look(device, sorted(pending), READY_SECONDS)
                self._require_hope(unready, clock.waited)
            if waited > NOTICE_SECONDS and not is_announced:
                self._events.step(f"Waiting for {some(unready)} to be ready")
                is_announced = True
            time.sleep(PAUSE_SECONDS)

    def _require_hope(self, unready: dict[str, Absence], waited: float) -> None:
        dead = {name: each for name, each in unready.items() if each.state == "dead"}
        is_hopeless = bool(dead and self._attendance(dead).shortfall)
        is_returning = any(each.state in _RETURNING for each in unready.values())
        limit = RESTART_SECONDS if is_returning else READY_SECONDS
        if is_hopeless or waited > limit:
            when = "" if is_hopeless else f" after {limit:g} s"
            summary = f"not every entity is ready{when}, so nothing was run. Mend it with `deploy up`"
            failures = dict.fromkeys((each.device, each.cause + each.log) for each in (self._absent | unready).values())
            raise self._refusal(DeviceErrors(summary, failures, "not_ready"), unready)

    def _unready(self, names: set[str]) -> dict[str, Absence]:
        wanted = {
            device: {name: unit.links for name, unit in self.releases[device].units.items() if name in names}
            for device in self._fleet.connections
        }
        found, lost = find_unready(wanted, self._fleet)
        self._lose(lost, "not every device is still there, so nothing was run")
        unready: dict[str, Absence] = {}
        for device, entities in found.items():
            for entity in entities:
                if entity["unready_workers"]:
                    unready |= self._absent_workers(device, entity)
                else:
                    unready[entity["name"]] = self._absent_entity(device, entity)
        return unready

    def _absent_entity(self, device: str, entity: UnreadyEntity) -> Absence:
        state = self._first_state(device, entity["name"])
        if entity["crashed"]:
            state = "dead"
        elif state == "ready":  # it is taking its new workers, or dialling a router that has a new list
            state = "starting"
        return Absence(device, state, why_unready(entity), last_log_lines(entity))

    def _absent_workers(self, device: str, client: UnreadyEntity) -> dict[str, Absence]:
        """Those of the client that the run has a use for, and does not go without already."""
        absent = {}
        for name, worker in client["unready_workers"].items():
            if name not in self._workers_in_phases or self.topology.hosts[name].name != client["name"]:
                continue
            if self._declared.hosts[name].name != client["name"]:
                # A server that has moved here can move on only if the whole client counts as away.
                return {client["name"]: self._absent_entity(device, client)}
            if name not in self._absent:
                is_loading = worker["state"] == "waiting" and self._first_state(device, name) != "waiting"
                state = "starting" if is_loading else worker["state"]
                cause = f"{client['name']} is not ready: {worker['detail']}"
                absent[name] = Absence(device, state, cause, last_log_lines(client))
        return absent

    def _first_state(self, device: str, name: str) -> str:
        """That of an entity apart from its workers, or that of a worker, when the command began."""
        entity = name if name in self.topology.entities else self.topology.hosts[name].name
        report = self._fleet.observations[device].entities[entity]
        if workers := report["unready_workers"]:
            return workers[name]["state"] if name in workers else "ready"
        return report["state"]

    def _patience(self, name: str, absence: Absence) -> float:
        """How long to wait for an entity or a worker that the run can do without."""
        if absence.state in _LASTING:
            return 0
        if absence.state == "restarting":
            return GRACE_SECONDS
        return READY_SECONDS if self._first_state(absence.device, name) == "ready" else GRACE_SECONDS
