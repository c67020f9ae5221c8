"""What a diagram of the cluster shows, whatever it is drawn in."""

import itertools
from dataclasses import dataclass

from orchestrator.compiler.routes import Network
from orchestrator.domain.experiment import Experiment
from orchestrator.domain.topology import Entity, Topology
from orchestrator.wording import count, some


@dataclass(frozen=True)
class Link:
    """A link between two routers. The routers stand in a column, and links run in tracks to its left."""

    first: int  # an index in `Scene.routers`
    last: int  # a higher one
    track: int  # Links that run side by side have different ones. 0 is nearest to the routers.


@dataclass(frozen=True)
class Route:
    """The way that a source's batches take to some clients."""

    source: str
    routers: tuple[str, ...]  # none within a device
    clients: dict[str, list[str]]  # with the workers that it feeds on each
    phases: list[str]

    @property
    def destination(self) -> str:
        clients = some(f"{client} ({some(workers, 4)})" for client, workers in self.clients.items())
        return clients if self.routers else f"{clients}, within the device"


class Scene:
    def __init__(self, topology: Topology, experiment: Experiment | None) -> None:
        network = Network(topology)
        self.topology = topology
        self.neighbours = network.neighbours
        self.routers = [topology.entities[name] for name in network.in_order()]
        # The entities that are no routers, under the first router that each dials.
        self.attached: dict[str, list[Entity]] = {router.name: [] for router in self.routers}
        for leaf in network.leaves:
            self.attached[leaf.routers[0]].append(leaf)
        self.leaves = [leaf for leaves in self.attached.values() for leaf in leaves]
        self.links = self._lay_links()
        self.routes = _routes(network, experiment) if experiment else []

    @property
    def summary(self) -> str:
        topology = self.topology
        parts = [count(len(topology.of_kind(kind)), kind) for kind in ("router", "source", "client")]
        return ", ".join([count(len(topology.devices), "device"), *parts, count(len(topology.workers()), "worker")])

    def address(self, entity: Entity) -> str:
        return f"{self.topology.devices[entity.device].ipv4}:{entity.port}"

    def _lay_links(self) -> list[Link]:
        """Each link takes the nearest track that is free along its whole length. Short links choose first."""
        indexes = {router.name: index for index, router in enumerate(self.routers)}
        spans = []
        for name, first in indexes.items():
            for neighbour in self.neighbours[name]:
                last = indexes[neighbour]
                if first < last:
                    spans.append((last - first, first, last))
        tracks_below: list[set[int]] = [set() for _ in self.routers]  # those in use in the gap below each router
        links = []
        for _, first, last in sorted(spans):
            gaps = tracks_below[first:last]
            taken = {track for gap in gaps for track in gap}
            track = next(track for track in itertools.count() if track not in taken)
            links.append(Link(first, last, track))
            for gap in gaps:
                gap.add(track)
        return links


def details(entity: Entity) -> str:
    parts = []
    if entity.workers:
        models: dict[str, list[str]] = {}
        for worker in entity.workers:
            model = "server" if worker.is_server else worker.model.name
            models.setdefault(model, []).append(worker.name)
        parts += [f"{some(names, 4)}: {model}" for model, names in models.items()]
    if entity.policy:
        policy = entity.policy.replace("_", " ")
        parts.append(f"{policy}, {entity.frequency:g}/s" if entity.frequency else policy)
    if entity.kind != "router" and entity.routers[1:]:
        parts.append(f"fails over to {some(entity.routers[1:], 2)}")
    return "; ".join(parts)


def _routes(network: Network, experiment: Experiment) -> list[Route]:
    """Phases in which a source feeds the same workers the same way share a route."""
    topology = network.topology
    entities = topology.entities
    hosts = topology.hosts
    routes: dict[tuple[str, tuple[str, ...], str], Route] = {}
    for phase in experiment.phases:
        for stream in phase.streams:
            ways: dict[tuple[str, ...], dict[str, list[str]]] = {}
            for worker in topology.receivers(stream.workers):
                is_local = topology.is_local(stream.source, worker)
                way = () if is_local else tuple(network.route(entities[stream.source], hosts[worker]))
                ways.setdefault(way, {}).setdefault(hosts[worker].name, []).append(worker)
            for way, clients in ways.items():
                key = (stream.source, way, repr(clients))
                if key not in routes:
                    routes[key] = Route(stream.source, way, clients, phases=[])
                routes[key].phases.append(phase.name)
    order = {name: place for place, name in enumerate(entities)}
    return sorted(routes.values(), key=lambda route: (order[route.source], len(route.routers), route.routers))
