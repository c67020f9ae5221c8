"""Open connections to a cluster's devices, and what each device said of itself."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

from orchestrator.agent import locks
from orchestrator.agent.observe import observe as observe_device
from orchestrator.compiler.platforms import Platform
from orchestrator.errors import Cause
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.parallel import DeviceErrors, Remark, allow_open_files, attempt, on_each
from orchestrator.fleet.targets.target import Host, Target
from orchestrator.protocol.agent_calls import EntityReport, LockRequest

Only = Mapping[str, frozenset[str] | None]  # some devices, each with some of its entities or None for all


@dataclass(frozen=True)
class Observation:
    platform: Platform
    free_bytes: int
    clock_ahead: float  # the least that the device's clock can differ from ours
    ssh_address: str | None
    files: dict[str, str] | None  # the current release's intact files and their versions
    authority: str | None
    environments: list[str]
    entities: dict[str, EntityReport]
    siblings: dict[str, list[str]]  # the tokens of entities on the same machine, under our other device names
    has_gpu: bool = False
    has_systemd: bool = False
    memory: int = 0
    damaged: list[str] = field(default_factory=list)  # the current release's files that were edited or removed
    expires: float | None = None  # when its certificate does
    deployment: int | None = None  # the number of the last one that became ready
    up_since: int | None = None  # the number of the first one since the device was last down
    party: list[str] = field(default_factory=list)  # the devices that it changed
    service: str | None = None  # what its systemd unit was made from
    held_by: str | None = None  # who has the lock that was asked for


@dataclass(frozen=True)
class Stray:
    """Entities under a device name or on a host that the spec no longer has."""

    connection: Connection
    device: str
    entities: dict[str, EntityReport]
    authority: str | None


def observe(connection: Connection, device: str | None = None, lock: LockRequest | None = None) -> Observation:
    before = time.time()
    reply = connection.call_as(device or connection.device, observe_device, lock=lock)
    facts = reply["facts"]
    release = reply["release"]
    return Observation(
        platform=Platform.from_facts(facts),
        free_bytes=facts["free_bytes"],
        clock_ahead=facts["clock"] - min(max(facts["clock"], before), time.time()),
        ssh_address=facts["ssh_address"],
        files=release["files"] if release else None,
        authority=release["authority"] if release else None,
        environments=reply["environments"],
        entities={entity["name"]: entity for entity in reply["entities"]},
        siblings=reply["siblings"],
        damaged=release["damaged"] if release else [],
        expires=release["expires"] if release else None,
        has_gpu=facts["has_gpu"],
        has_systemd=facts["has_systemd"],
        memory=facts["memory"],
        deployment=reply["deployment"],
        up_since=reply["up_since"],
        party=reply["party"],
        service=reply["service"],
        held_by=reply["held_by"],
    )


class Fleet:
    def __init__(
        self,
        target: Target,
        earlier_hosts: Sequence[Host],
        at_next_up: bool,
        only: Only | None = None,
        claim: Claim | None = None,
    ) -> None:
        """With a `claim`, it holds each device's lock until it is closed."""
        self.target, self.only, self.claim = target, only, claim
        self._absent = target.absent(at_next_up)
        self._opened: list[Connection] = []
        self.everyone = {host.device: host for host in target.hosts()}
        self.hosts = {name: host for name, host in self.everyone.items() if only is None or name in only}
        current = {(host.device, host.ssh) for host in self.hosts.values()}
        self._retired = [host for host in earlier_hosts if only is None and (host.device, host.ssh) not in current]
        self.connections: dict[str, Connection] = {}
        self.observations: dict[str, Observation] = {}
        self.unreachable: dict[str, Cause] = {}
        self.unreachable_retired: dict[Host, Cause] = {}
        self.strays: list[Stray] = []

    def __enter__(self) -> Self:
        try:
            self._survey()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        attempt(self._opened, Connection.close)
        self.target.hang_up()

    def includes(self, device: str, entity: str) -> bool:
        chosen = self.only[device] if self.only else None
        return chosen is None or entity in chosen

    def unlock(self) -> None:
        attempt(self.connections.values(), lambda connection: connection.call(locks.release))

    def connect(self, host: Host) -> Connection:
        connection = Connection(self.target.pipe(host), self.target.realm, self.target.cluster.name, host.device)
        self._opened.append(connection)
        try:
            connection.open()
        except BaseException:
            connection.close()
            raise
        return connection

    def require_all(self, consequence: str, offers_without: bool = False) -> None:
        if self.unreachable:
            options = " ".join(f"--without {name}" for name in (*self.target.cluster.left_out, *self.unreachable))
            offer = f". To go on with the rest, pass {options}" if offers_without and self.connections else ""
            outcomes = [*self.unreachable.items(), *((name, Remark("it was reached")) for name in self.connections)]
            raise DeviceErrors(f"not every device can be reached, so {consequence}{offer}", outcomes, "unreachable")

    def found_addresses(self) -> dict[str, str]:
        return {name: seen.ssh_address for name, seen in self.observations.items() if seen.ssh_address}

    def _survey(self) -> None:
        def visit(host: Host) -> tuple[Connection, Observation]:
            connection = self.connect(host)
            lock = self.claim.request(0) if self.claim and host not in self._retired else None
            return connection, observe(connection, lock=lock)

        allow_open_files(4 * len(self.hosts) + 256)
        present = [host for name, host in self.hosts.items() if name not in self._absent]
        reached, failures = attempt([*present, *self._retired], visit)
        for name, host in self.hosts.items():
            if host in reached:
                self.connections[name], self.observations[name] = reached[host]
            elif name in self._absent:
                self.observations[name] = self._blank([seen for _, seen in reached.values()])
            else:
                self.unreachable[name] = failures[host]
        self.unreachable_retired = {host: failures[host] for host in self._retired if host in failures}
        if self.claim and any(seen.held_by for seen in self.observations.values()):
            self.unlock()
            self.claim.take_in_order(self.connections)
            self.observations |= on_each(
                self.connections, lambda x: observe(self.connections[x]), "nothing was changed"
            )
            reached |= {self.hosts[name]: (each, self.observations[name]) for name, each in self.connections.items()}
        if self.only is None:
            self._find_strays(reached)

    def _blank(self, others: list[Observation]) -> Observation:
        """Simulated devices are all alike, and share their environments."""
        platform = others[0].platform if others else self.target.blank_platform()
        return Observation(platform, 0, 0, None, None, None, others[0].environments if others else [], {}, {})

    def _find_strays(self, reached: dict[Host, tuple[Connection, Observation]]) -> None:
        # Several hosts may be one machine, so entities are told apart by their tokens.
        tokens = {each["token"] for seen in self.observations.values() for each in seen.entities.values()}
        for host, (connection, seen) in reached.items():
            others = [name for name, known in seen.siblings.items() if not tokens.issuperset(known)]
            others = [name for name in others if name not in self.target.cluster.left_out]
            for name in [host.device, *others]:
                slot = seen if name == host.device else observe(connection, name)
                entities = {key: entity for key, entity in slot.entities.items() if entity["token"] not in tokens}
                if entities and (name == host.device or name not in self.unreachable):
                    self.strays.append(Stray(connection, name, entities, slot.authority))
                    tokens |= {entity["token"] for entity in entities.values()}
