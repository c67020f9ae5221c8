"""What runs, as the devices tell it."""

import time
from dataclasses import asdict, dataclass, replace

from orchestrator.compiler.release.renewal import RENEWAL
from orchestrator.domain.topology import KINDS, Topology
from orchestrator.errors import Cause, DeployError, SpecError, SpecProblem
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import DeviceErrors, failures_to_json
from orchestrator.fleet.strays import Stray
from orchestrator.protocol.agent_calls import EntityReport
from orchestrator.tabular import Tabular
from orchestrator.wording import some

_KIND_ORDER = (*KINDS, "device", "job")


@dataclass(frozen=True)
class EntityStatus:
    name: str
    kind: str
    device: str
    ipv4: str
    port: int | None
    state: str
    pid: int | None = None
    restarts: int = 0
    detail: str = ""
    cpu: float | None = None  # in cores, and like `memory` only while watching
    memory: int | None = None


@dataclass(frozen=True)
class Status(Tabular):
    entities: list[EntityStatus]
    unreachable: dict[str, Cause]
    unready: list[EntityStatus]
    spec_problems: list[SpecProblem]  # with any, it is not known which entities there should be

    @property
    def ready(self) -> bool:
        return self.failure(check=True) is None

    def failure(self, check: bool) -> DeployError | None:
        """Without `check`, only a device that cannot be reached is one."""
        if self.unreachable:
            return DeviceErrors("not every device can be reached", self.unreachable.items(), "unreachable")
        if check and self.unready:
            states = [(each.device, f"{each.name} is {each.state}") for each in self.unready]
            return DeviceErrors("not every entity is ready. See `deploy logs`, or run `deploy up`", states, "not_ready")
        if check and self.spec_problems:
            return SpecError(self.spec_problems)
        return None

    def rows(self) -> tuple[str, list[dict[str, object]]]:
        ready = sum(entity.state == "ready" for entity in self.entities)
        return f"{ready} of {len(self.entities)} ready", [asdict(entity) for entity in self.entities]

    def to_json(self, check: bool = False) -> dict[str, object]:
        failure = self.failure(check)
        return {
            **(failure.to_json() if failure else {"ok": True, "code": None}),
            "ready": self.ready,
            "entities": [asdict(entity) for entity in self.entities],
            "unreachable": failures_to_json(self.unreachable.items()),
        }


def read_status(fleet: Fleet, declared: Topology | None) -> Status:
    """`declared` adds the entities that should be there and are not, or that nobody can vouch for."""
    cluster = fleet.target.cluster
    per_device = cluster.playbook is not None and cluster.playbook.is_per_device
    hosted = declared.by_device() if declared else {}
    entities = []
    for device in fleet.hosts:
        running = fleet.observations[device].entities if device in fleet.observations else {}
        rows = [_row(device, entity) for entity in running.values()]
        if declared and device in declared.devices:
            state = "unknown" if device in fleet.unreachable else "stopped"
            ipv4 = declared.devices[device].ipv4
            if not per_device:
                absent = [entity for entity in hosted[device] if entity.name not in running]
                rows += [EntityStatus(each.name, each.kind, device, ipv4, each.port, state) for each in absent]
            elif not running:
                rows.append(EntityStatus(device, "device", device, ipv4, port=None, state=state))
        rows = [row for row in rows if fleet.includes(device, row.name)]
        entities += sorted(rows, key=lambda row: _KIND_ORDER.index(row.kind))
    entities += [_stray_row(stray, entity, fleet) for stray in fleet.strays for entity in stray.entities.values()]
    unready = [each for each in entities if not _is_in_order(each, fleet)]
    return Status(entities, dict(fleet.unreachable), unready, cluster.problems)


def _is_in_order(entity: EntityStatus, fleet: Fleet) -> bool:
    """A job is never ready. It is in order while its device is up, unless it has failed."""
    playbook = fleet.target.cluster.playbook
    if entity.state == "stopped" and playbook and playbook.spec.job:
        return fleet.observations[entity.device].deployment is not None
    return entity.state in ("ready", "running", "finished")


def warn_of_expiry(fleet: Fleet, events: Events) -> None:
    ends = {name: seen.expires for name, seen in fleet.observations.items() if seen.expires and seen.entities}
    if due := [name for name, end in ends.items() if end - time.time() < RENEWAL.total_seconds()]:
        day = time.strftime("%Y-%m-%d", time.gmtime(min(ends.values())))
        events.warning(f"the certificates of {some(due)} expire from {day}. `deploy up` renews them")


def _stray_row(stray: Stray, entity: EntityReport, fleet: Fleet) -> EntityStatus:
    """The entity may have a second row, for the place where the spec wants it."""
    old = next((host for host, connection in fleet.former.items() if connection is stray.connection), None)
    if old and old.device == stray.device and stray.device in fleet.everyone:
        note = f"still at its device's old place, {old.where}, until `deploy up` moves it"
    else:
        note = "its device has left the spec"
    row = _row(stray.device, entity)
    return replace(row, detail=f"{row.detail}; {note}" if row.detail else note)


def _row(device: str, entity: EntityReport) -> EntityStatus:
    return EntityStatus(
        device=device,
        name=entity["name"],
        kind=entity["kind"],
        ipv4=entity["ipv4"],
        port=entity["port"],
        state=entity["state"],
        pid=entity["pid"],
        restarts=entity["restarts"],
        detail=entity["detail"],
        cpu=entity.get("cpu"),
        memory=entity.get("memory"),
    )
