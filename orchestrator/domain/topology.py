"""What the DC and comm-map documents mean: who runs where, and who dials whom."""

import hashlib
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

from orchestrator.domain.codec import to_json
from orchestrator.domain.compression import Compression
from orchestrator.domain.model import Model, Optimizer
from orchestrator.domain.strategy import Traits, traits_of

MAIN_SERVER = "mainServer"
API_SERVER = "apiServer"
KINDS = ("main_server", "api_server", "router", "source", "client")


@dataclass(frozen=True)
class Address:
    ipv4: str
    bind: str

    @property
    def inside(self) -> str:
        """Where it reaches itself, since a NAT may not turn traffic back."""
        return "127.0.0.1" if self.bind == "0.0.0.0" else self.bind


@dataclass(frozen=True)
class Stragglers:
    drop: float
    max_missing: float
    warmup: int
    window: int


@dataclass(frozen=True)
class Aggregation:
    """What takes the place of the weighted mean of a round's updates."""

    type: str  # median, trimmed_mean, krum, or the user's module:Class
    share: float | None = None  # that a trimmed mean leaves out at each end; None for a fifth, and one at least
    faulty: int = 0  # the participants of a round that Krum withstands
    keep: int = 1  # the updates that Krum averages
    config: str = "{}"  # of the user's class, as JSON

    @property
    def is_own(self) -> bool:
        return ":" in self.type

    @property
    def least_updates(self) -> int:
        """That a round needs. With fewer, Krum promises nothing and a trimmed mean trims nothing."""
        if self.type == "krum":
            return max(2 * self.faulty + 3, self.faulty + self.keep)
        if self.type == "trimmed_mean":
            return max(3, math.ceil(1 / self.share)) if self.share else 3
        return 1

    def trimmed(self, updates: int) -> int:
        """How many of them a trimmed mean leaves out at each end. The share is rounded down, as SciPy does it."""
        return max(1, int((self.share or 0.2) * updates))


@dataclass(frozen=True)
class Privacy:
    clip: float  # the largest norm of a participant's update
    noise: float  # the deviation of the noise on a round's sum, as a multiple of `clip`
    delta: float


@dataclass(frozen=True)
class Group:
    name: str
    strategy: str
    every: int
    servers: tuple[str, ...] = ()  # workers, each with a shard; the first coordinates
    sync: str = "bsp"
    staleness: int = 0
    fraction: float = 1.0
    proximal: float = 0.0
    server_optimizer: Optimizer | None = None
    stragglers: Stragglers | None = None
    microbatches: int | None = None
    tiles: bool = False  # whether members vote on rows at the same place in different streams
    has_default_every: bool = False
    local_epochs: int | None = None  # a member's passes over its rows in a round, in place of `every` batches
    min_members: int | None = None  # with which it goes on; None for all
    options: tuple[tuple[str, float], ...] = ()  # the keys that only its strategy's own package reads
    participants: int | None = None  # whom its members take turns to run; None if each member is one
    aggregate: Aggregation | None = None  # None for the weighted mean
    personal: tuple[str, ...] = ()  # patterns for the names of the tensors that never leave their participant
    privacy: Privacy | None = None
    compression: Compression | None = None

    @property
    def traits(self) -> Traits:
        return traits_of(self.strategy)

    @property
    def is_direct(self) -> bool:
        return self.traits.is_direct

    @property
    def waits_for_all(self) -> bool:
        """Whether no round ever ends without one of its members, so that timing decides nothing."""
        return self.sync == "bsp" and not self.stragglers and not self.min_members

    @property
    def sees_each_update(self) -> bool:
        """Whether its server needs each participant's update, where a weighted sum of them will not do."""
        return self.aggregate is not None

    @property
    def sent_share(self) -> float:
        """Of a tensor's numbers, in each update."""
        return self.compression.share if self.compression else 1.0

    def drawn_of(self, participants: int) -> int:
        """How many of them a round draws, unless `privacy` or the user's aggregate draws it."""
        return max(1, round(self.fraction * participants))

    def draws_rounds(self, phase_rounds: int | None) -> bool:
        """Whether each round draws its members afresh, in place of pacing them through the phase's epochs."""
        return bool(phase_rounds or self.local_epochs)

    def keeps_rows(self, phase_rounds: int | None) -> bool:
        """Whether each member keeps its own share of a source's rows, where others take its batches in turn."""
        return self.traits.keeps_rows and (not self.stragglers or self.draws_rounds(phase_rounds))

    @property
    def votes(self) -> bool:
        return self.traits.votes


@dataclass(frozen=True)
class Worker:
    name: str
    model: Model
    group: Group | None = None
    rank: int = field(default=0, repr=False)  # in its group. It stays when the cluster goes without others

    @property
    def is_server(self) -> bool:
        return self.group is not None and self.name in self.group.servers

    @property
    def weights_name(self) -> str:
        """Members of a group share one set of weights, unless they vote."""
        return self.group.name if self.group and not self.group.votes else self.name


@dataclass(frozen=True)
class Entity:
    name: str
    kind: str
    device: str
    port: int  # 0 until the compiler assigns one
    routers: tuple[str, ...]  # those that it dials: a router's neighbours, or anything else's choices in order
    policy: str | None = None
    frequency: float | None = None
    epochs: int | None = None  # of a source, in phases that do not say
    file: str | None = None  # a source's own data, on its device
    workers: tuple[Worker, ...] = ()
    threads: int | None = None
    cuda: bool = False

    @property
    def endpoints(self) -> tuple[str, ...]:
        """The names under which it sends and receives."""
        if self.kind == "router":
            return ()
        if self.kind == "client":
            return tuple(worker.name for worker in self.workers)
        return (self.name,)


def target_of(worker: Worker) -> str:
    """What a source deals its batches to in training. All the stages of a pipeline get the same."""
    return worker.group.name if worker.group and worker.group.traits.is_staged else worker.name


def splits_rows(source: Entity, workers: list[Worker], phase_rounds: int | None) -> bool:
    """Whether the workers of a training stream each keep a share of its rows, and do not take batches in turn."""
    is_dealt = source.policy != "casting" and len(workers) > 1
    return is_dealt and any(worker.group and worker.group.keeps_rows(phase_rounds) for worker in workers)


@dataclass(frozen=True)
class Topology:
    name: str
    devices: dict[str, Address]
    entities: dict[str, Entity]

    def of_kind(self, kind: str) -> list[Entity]:
        return [entity for entity in self.entities.values() if entity.kind == kind]

    def by_device(self) -> dict[str, list[Entity]]:
        hosted: dict[str, list[Entity]] = {device: [] for device in self.devices}
        for entity in self.entities.values():
            hosted[entity.device].append(entity)
        return hosted

    def workers(self) -> dict[str, Worker]:
        return {worker.name: worker for entity in self.entities.values() for worker in entity.workers}

    @cached_property
    def hosts(self) -> dict[str, Entity]:
        """The entity of each endpoint: itself, or a worker's client."""
        return {name: entity for entity in self.entities.values() for name in entity.endpoints}

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """Each group's, in order."""
        members: dict[str, list[str]] = {}
        for worker in sorted(self.workers().values(), key=lambda worker: worker.rank):
            if worker.group and not worker.is_server:
                members.setdefault(worker.group.name, []).append(worker.name)
        return members

    def receivers(self, named: Iterable[str]) -> list[str]:
        """The workers that get a stream's batches. To name one stage of a pipeline is to feed them all."""
        receivers: list[str] = []
        for name in named:
            group = next(worker.group for worker in self.hosts[name].workers if worker.name == name)
            receivers += self.members[group.name] if group and group.traits.is_staged else [name]
        return list(dict.fromkeys(receivers))

    def is_local(self, sender: str, receiver: str) -> bool:
        """Whether all between these two endpoints stays within their device, instead of crossing a router."""
        return receiver in self._local_peers.get(sender, ())

    def local_peers(self, entity: Entity) -> dict[str, frozenset[str]]:
        """For each of its endpoints that has any."""
        return {name: frozenset(self._local_peers[name]) for name in entity.endpoints if name in self._local_peers}

    @cached_property
    def _local_peers(self) -> dict[str, set[str]]:
        """The pairs that may exchange a source's own rows, or their labels as ballots."""
        pairs: list[tuple[str, str]] = []
        for entities in self.by_device().values():
            sources = [entity.name for entity in entities if entity.file]
            if not sources:
                continue
            workers = [worker for entity in entities for worker in entity.workers]
            voters = [worker for worker in workers if worker.group and worker.group.votes]
            pairs += [(source, worker.name) for source in sources for worker in workers]
            pairs += [(one.name, other.name) for one, other in combinations(voters, 2) if one.group == other.group]
        peers: dict[str, set[str]] = {}
        for one, other in pairs:
            peers.setdefault(one, set()).add(other)
            peers.setdefault(other, set()).add(one)
        return peers

    def links(self, entity: Entity) -> dict[str, tuple[str, int]]:
        """The address of each router that `entity` dials."""
        links, own = {}, self.devices[entity.device]
        for router in (self.entities[name] for name in entity.routers):
            address = self.devices[router.device]
            is_inside = router.device == entity.device or (address.ipv4 == own.ipv4 and address.bind != "0.0.0.0")
            links[router.name] = address.inside if is_inside else address.ipv4, router.port
        return links

    def dialled(self, entity: Entity) -> dict[str, str]:
        """The routers that our runtime dials, with their devices. Of two that name each other, only one dials."""
        dialled = {}
        for router in (self.entities[name] for name in entity.routers):
            if entity.name < router.name or entity.name not in router.routers:
                dialled[router.name] = router.device
        return dialled

    def identity(self, endpoint: str) -> str:
        """Tells it from one on a device that could not be reached, which is left over or has an older model."""
        entity = self.hosts[endpoint]
        models = [to_json(each.model) for each in entity.workers if each.name == endpoint and not each.is_server]
        version = hashlib.sha256(json.dumps(models, sort_keys=True).encode()).hexdigest()[:16]
        return f"{self.devices[entity.device].ipv4}:{entity.port}:{version}"
