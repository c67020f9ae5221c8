"""Open connections to a cluster's devices, and what each device said of itself."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Self

from orchestrator.agent import locks
from orchestrator.agent.observe import observe as observe_device
from orchestrator.compiler.release.platforms import Platform
from orchestrator.errors import Cause, DeployError
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.homes import HOME_CODES, try_home
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.parallel import DeviceErrors, Remark, allow_open_files, attempt, on_each
from orchestrator.fleet.strays import Stray, find_strays, runs_here
from orchestrator.fleet.targets.target import DeviceHost, Target
from orchestrator.protocol.agent_calls import EntityReport, LockRequest
from orchestrator.spec.cluster import Cluster

Only = Mapping[str, frozenset[str] | None]  # some devices, each with some of its entities or None for all
CanSpare = Callable[[Collection[str]], bool]  # whether the command can do without all these devices

EARLY_SECONDS = 5  # for a host that the command can do without to show a sign of life


@dataclass(frozen=True)
class Observation:
    """What a device said of itself, and of what it holds and runs for the cluster."""

    platform: Platform
    free_bytes: int
    clock_ahead: float  # the least that the device's clock can differ from ours
    ssh_address: str | None
    files: dict[str, str] | None  # the current release's intact files and their versions
    authority: str | None  # the fingerprint of the keys that the current release was made with
    environments: list[str]
    entities: dict[str, EntityReport]
    siblings: dict[str, list[str]]  # the tokens of entities on the same machine, under our other device names
    python: str = "/usr/bin/python3"  # the interpreter's path. This is a new container's.
    python_problem: str | None = None  # why it is not the one that the spec names
    has_gpu: bool = False
    has_systemd: bool = False
    memory: int = 0
    damaged: list[str] = field(default_factory=list)  # the current release's files that were edited or removed
    expires: float | None = None  # when its certificate expires
    deployment: int | None = None  # the number of the last deployment that became ready
    up_since: int | None = None  # the number of the first deployment since the device was last down
    party: list[str] = field(default_factory=list)  # the devices that the last deployment changed
    service: str | None = None  # what its systemd service was made from
    held_by: str | None = None  # who has the lock that was asked for


def observe(connection: Connection, device: str | None = None, lock: LockRequest | None = None) -> Observation:
    before = time.time()
    reply = connection.call_as(device or connection.device, observe_device, lock=lock)
    facts = reply["facts"]
    release = reply["release"]
    # The device read its clock at some time during the call. This is the one that is nearest to what it read.
    nearest_time = min(max(facts["clock"], before), time.time())
    return Observation(
        platform=Platform.from_facts(facts),
        free_bytes=facts["free_bytes"],
        clock_ahead=facts["clock"] - nearest_time,
        ssh_address=facts["ssh_address"],
        files=release["files"] if release else None,
        authority=release["authority"] if release else None,
        environments=reply["environments"],
        entities={entity["name"]: entity for entity in reply["entities"]},
        siblings=reply["siblings"],
        damaged=release["damaged"] if release else [],
        expires=release["expires"] if release else None,
        python=facts["executable"],
        python_problem=facts["python_problem"],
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
        earlier_hosts: Sequence[DeviceHost],
        at_next_up: bool,
        only: Only | None = None,
        claim: Claim | None = None,
        can_spare: CanSpare | None = None,
        earlier_ipv4: Mapping[str, str] | None = None,
    ) -> None:
        """With a `claim`, it holds each device's lock until it is closed.

        `earlier_hosts` are those of the last `up`, which may still run entities, and `earlier_ipv4` the addresses that
        it gave the devices. With `at_next_up`, a container that `up` would replace counts as not there yet.
        """
        self.target = target
        self.only = only
        self.claim = claim
        self.needs_locks = True  # if not, a device whose home cannot hold a lock is still of use
        self._absent = target.absent(at_next_up)
        self._can_spare = can_spare
        self._opened: list[Connection] = []
        self._dialled: dict[DeviceHost, Connection] = {}
        self._seen: dict[DeviceHost, Observation] = {}
        self._earlier_hosts = earlier_hosts
        self._earlier_ipv4 = earlier_ipv4 or {}
        self.everyone = {host.device: host for host in target.hosts()}  # also those that --only leaves out
        self.hosts = {name: host for name, host in self.everyone.items() if only is None or name in only}
        allow_open_files(4 * len(self.hosts) + 256)
        current = {host.place for host in self.hosts.values()}
        chosen = (host for host in earlier_hosts if only is None or (host.device in only and not only[host.device]))
        self._retired = [host for host in chosen if host.place not in current]
        self.connections: dict[str, Connection] = {}
        self.observations: dict[str, Observation] = {}
        self.unreachable: dict[str, Cause] = {}
        self.unlocked: dict[str, Cause] = {}
        # Each host that a device has left is in one of these three.
        self.former: dict[DeviceHost, Connection] = {}
        self.old_addresses: list[DeviceHost] = []  # of machines that are now reached in another way
        self.unreachable_retired: dict[DeviceHost, Cause] = {}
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

    def claim_again(self, claim: Claim) -> bool:
        """After `unlock`, for another run over the same connections: lock the devices, and observe them afresh.

        False if any is away, lost or locked. Then close this fleet, and open a new one.
        """
        if self.connections.keys() != self.hosts.keys() or any(each.is_lost for each in self.connections.values()):
            return False
        lock = claim.request(seconds=0)
        seen, failures = attempt(self.connections, lambda name: observe(self.connections[name], lock=lock))
        self.observations |= seen
        return not failures and not any(each.held_by for each in seen.values())

    def serve(self, cluster: Cluster) -> None:
        """The next run's spec stands in for the last one's. It has the same devices, but may name other files there."""
        self.target.cluster = cluster

    def connect(self, host: DeviceHost) -> Connection:
        connection = Connection(self.target.pipe(host), self.target.realm, self.target.cluster.name, host.device)
        self._opened.append(connection)
        self._dialled[host] = connection
        try:
            connection.open()
        except BaseException:
            connection.close()
            raise
        return connection

    def connection_as(self, device: str, connection: Connection) -> Connection:
        """To the same machine, for another device name that the cluster has used there."""
        if connection.device == device:
            return connection
        host = next(host for host, each in self._dialled.items() if each is connection)
        return self.connect(replace(host, device=device))

    def require_all(self, consequence: str, offers_without: bool = False) -> None:
        if not self.unreachable:
            return
        were_reached = all(cause.code in HOME_CODES for cause in self.unreachable.values())
        summary = f"not every device can {'take its part' if were_reached else 'be reached'}, so {consequence}"
        if offers_without and self.connections:
            options = " ".join(f"--without {name}" for name in (*self.target.cluster.left_out, *self.unreachable))
            summary += f". To go on with the rest, pass {options}"
        reached = [(name, Remark("it was reached")) for name in self.connections]
        raise DeviceErrors(summary, [*self.unreachable.items(), *reached], "refused" if were_reached else "unreachable")

    def found_addresses(self) -> dict[str, str]:
        return {name: seen.ssh_address for name, seen in self.observations.items() if seen.ssh_address}

    def hosts_with_release(self) -> list[DeviceHost]:
        return [host for host, seen in self._seen.items() if seen.files is not None]

    def left_behind(self) -> list[DeviceHost]:
        """The hosts that devices have left, unless the new one has the very same files, as under another address."""
        return [host for host in self.former if not self._is_same_slot(host, self.hosts.get(host.device))]

    def leave_alone(self, host: DeviceHost) -> None:
        """Nothing more is done on this host, which a device has left."""
        connection = self.former.pop(host)
        self.strays = [stray for stray in self.strays if stray.connection is not connection]

    def _is_same_slot(self, old: DeviceHost, new: DeviceHost | None) -> bool:
        if new is None or new not in self._seen:
            return False
        tokens = [{entity["token"] for entity in self._seen[host].entities.values()} for host in (old, new)]
        deployment = self._seen[old].deployment
        return deployment is not None and deployment == self._seen[new].deployment and tokens[0] == tokens[1]

    def _survey(self) -> None:
        present = [host for name, host in self.hosts.items() if name not in self._absent]
        visited = [*present, *self._retired]
        may_give_up = self._can_spare or self._retired
        reached, failures = attempt(visited, self._visit, self._gives_up_on if may_give_up else None)
        for host in visited:
            if host not in reached and host not in failures:
                self._dialled[host].close()
                fix = "If it is only slow, set ConnectTimeout for it in your SSH configuration."
                failures[host] = Cause(f"no answer to SSH within {EARLY_SECONDS} s", "unreachable", fix)
        for name, host in self.hosts.items():
            if host in reached:
                self.connections[name], self.observations[name] = reached[host], self._seen[host]
            elif name in self._absent:
                self.observations[name] = self._blank([self._seen[other] for other in reached])
            else:
                self.unreachable[name] = failures[host]
        for host in self._retired:
            if host in reached:
                self.former[host] = reached[host]
            elif self._is_old_address(host):
                self.old_addresses.append(host)
            else:
                self.unreachable_retired[host] = failures[host]
        if self.claim and any(seen.held_by for seen in self.observations.values()):
            self._wait_for_locks(self.claim)
        self._find_strays()

    def _visit(self, host: DeviceHost) -> Connection:
        connection = self.connect(host)
        lock = self.claim.request(seconds=0) if self.claim and host not in self._retired else None
        try:
            self._seen[host] = observe(connection, lock=lock)
        except DeployError as error:
            if not lock or error.code not in HOME_CODES:
                raise
            problems = try_home(connection).problems
            cause = problems.get("write") or problems.get("locks") or error.cause
            if self.needs_locks:
                raise DeployError(cause.what, cause.code, cause.fix) from None
            self.unlocked[host.device] = cause
            self._seen[host] = observe(connection)
        return connection

    def _is_old_address(self, retired: DeviceHost) -> bool:
        """Whether only the way to the device has changed: its new address has what the last `up` put at this one."""
        earlier = [host for host in self._earlier_hosts if host.device == retired.device]  # the latest is the first
        now = self.hosts.get(retired.device)
        if not now or now not in self._seen or retired != earlier[0] or now.place in (host.place for host in earlier):
            return False
        seen = self._seen[now]
        is_up = bool(seen.deployment or seen.entities)
        return is_up and all(each["ipv4"] == self._earlier_ipv4.get(now.device) for each in seen.entities.values())

    def _gives_up_on(self, unfinished: list[DeviceHost], failed: list[DeviceHost]) -> bool:
        """Only on hosts that are silent. One that has answered may be busy, or waiting for a password."""
        for host in unfinished:
            if host not in self._dialled or self._dialled[host].unanswered_seconds() < EARLY_SECONDS:
                return False
        if self._can_spare:
            return self._can_spare([host.device for host in (*unfinished, *failed) if host not in self._retired])
        return all(host in self._retired and self._is_old_address(host) for host in unfinished)

    def _wait_for_locks(self, claim: Claim) -> None:
        """Another command has some of them. It may change the devices, so they are observed again."""
        self.unlock()
        claim.take_in_order({name: each for name, each in self.connections.items() if name not in self.unlocked})
        self.observations |= on_each(
            self.connections, lambda name: observe(self.connections[name]), "nothing was changed"
        )
        self._seen |= {host: observe(connection) for host, connection in self.former.items()}

    def _blank(self, others: list[Observation]) -> Observation:
        """What a simulated device will be once it exists. They are all alike, and share their environments."""
        return Observation(
            platform=others[0].platform if others else self.target.blank_platform(),
            free_bytes=0,
            clock_ahead=0,
            ssh_address=None,
            files=None,
            authority=None,
            environments=others[0].environments if others else [],
            entities={},
            siblings={},
        )

    def _find_strays(self) -> None:
        placed = [entity for seen in self.observations.values() for entity in seen.entities.values()]
        sightings = [
            Stray(self.former[host], host.device, self._seen[host].entities, self._seen[host].authority)
            for host in self.former
        ]
        if self.only is None:
            running = [*placed, *(entity for each in sightings for entity in each.entities.values())]
            sightings += self._siblings({entity["token"] for entity in running if runs_here(entity)})
        self.strays = find_strays(placed, sightings)
        for stray in self.strays:
            if stray.shares_slot and (seen := self.observations.get(stray.device)):
                # The new host has them only on record. Its systemd has yet to be prepared, too.
                own = {name: entity for name, entity in seen.entities.items() if name not in stray.entities}
                self.observations[stray.device] = replace(seen, entities=own, service=None)

    def _siblings(self, known: set[str]) -> Iterator[Stray]:
        """What runs on the same machines under other device names, besides the entities with the `known` tokens."""
        visited = [(self.connections[name], self.observations[name]) for name in self.connections]
        visited += [(connection, self._seen[host]) for host, connection in self.former.items()]
        for connection, seen in visited:
            for sibling, tokens in seen.siblings.items():
                is_in_spec = sibling in self.target.cluster.left_out or sibling in self.unreachable
                if not is_in_spec and not known.issuperset(tokens):
                    found = observe(connection, sibling)
                    known.update(tokens)
                    yield Stray(connection, sibling, found.entities, found.authority)
