"""What runs, as the devices tell it."""

import time
from dataclasses import asdict, dataclass

from orchestrator.compiler.release.renewal import RENEWAL
from orchestrator.domain.topology import KINDS, Topology
from orchestrator.errors import Cause
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.parallel import failures_to_json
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

    def rows(self) -> tuple[str, list[dict[str, object]]]:
        ready = sum(entity.state == "ready" for entity in self.entities)
        return f"{ready} of {len(self.entities)} ready", [asdict(entity) for entity in self.entities]

    def to_json(self) -> dict[str, object]:
        return {
            "ok": not self.unreachable,
            "code": "unreachable" if self.unreachable else None,
            "entities": [asdict(entity) for entity in self.entities],
            "unreachable": failures_to_json(self.unreachable.items()),
        }


def read_status(fleet: Fleet, declared: Topology | None, per_device: bool) -> Status:
    """`declared` adds the entities that should be there and are not, or that nobody can vouch for."""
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
    entities += [_row(stray.device, entity) for stray in fleet.strays for entity in stray.entities.values()]
    return Status(entities, dict(fleet.unreachable))


def warn_of_expiry(fleet: Fleet, events: Events) -> None:
    ends = {name: seen.expires for name, seen in fleet.observations.items() if seen.expires and seen.entities}
    if due := [name for name, end in ends.items() if end - time.time() < RENEWAL.total_seconds()]:
        day = time.strftime("%Y-%m-%d", time.gmtime(min(ends.values())))
        events.warning(f"the certificates of {some(due)} expire from {day}. `deploy up` renews them")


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
