"""What a picture of the cluster shows, whatever it is drawn in."""

from dataclasses import dataclass

from orchestrator.compiler.routes import Network
from orchestrator.domain.experiment import Experiment
from orchestrator.domain.topology import Entity, Topology
from orchestrator.wording import count, some


@dataclass(frozen=True)
class Link:
    first: int  # places in the order of the routers
    last: int
    lane: int  # links that run side by side have different ones; 0 is nearest to the routers


@dataclass(frozen=True)
class Route:
    source: str
    routers: tuple[str, ...]  # none within a device
    clients: dict[str, list[str]]  # with the workers that it feeds on each
    phases: list[str]

    @property
    def ends(self) -> str:
        clients = some(f"{client} ({some(workers, 4)})" for client, workers in self.clients.items())
        return clients if self.routers else f"{clients}, within the device"


class Scene:
    def __init__(self, topology: Topology, experiment: Experiment | None) -> None:
        network = Network(topology)
        self.topology, self.neighbours = topology, network.neighbours
        self.routers = [topology.entities[name] for name in network.in_order()]
        self.attached: dict[str, list[Entity]] = {router.name: [] for router in self.routers}
        for leaf in network.leaves:
            self.attached[leaf.routers[0]].append(leaf)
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
        places = {router.name: place for place, router in enumerate(self.routers)}
        spans = {(places[a], places[b]) for a in places for b in self.neighbours[a] if places[a] < places[b]}
        used: list[set[int]] = [set() for _ in places]  # the lanes taken in the gap below each router
        links = []
        for first, last in sorted(spans, key=lambda span: (span[1] - span[0], span)):
            taken = set[int]().union(*used[first:last])
            links.append(Link(first, last, min(set(range(len(taken) + 1)) - taken)))
            for gap in used[first:last]:
                gap.add(links[-1].lane)
        return links


def details(entity: Entity) -> str:
    parts = []
    if entity.workers:
        models: dict[str, list[str]] = {}
        for worker in entity.workers:
            models.setdefault("server" if worker.is_server else worker.model.name, []).append(worker.name)
        parts += [f"{some(names, 4)}: {model}" for model, names in models.items()]
    if entity.policy:
        parts.append(entity.policy.replace("_", " ") + (f", {entity.frequency:g}/s" if entity.frequency else ""))
    if entity.kind != "router" and entity.routers[1:]:
        parts.append(f"fails over to {some(entity.routers[1:], 2)}")
    return "; ".join(parts)


def _routes(network: Network, experiment: Experiment) -> list[Route]:
    """Phases in which a source feeds the same workers the same way share a route."""
    topology = network.topology
    entities, hosts = topology.entities, topology.hosts
    routes: dict[object, Route] = {}
    for phase in experiment.phases:
        for stream in phase.streams:
            ways: dict[tuple[str, ...], dict[str, list[str]]] = {}
            for worker in topology.receivers(stream.workers):
                is_local = topology.is_local(stream.source, worker)
                way = () if is_local else tuple(network.route(entities[stream.source], hosts[worker]))
                ways.setdefault(way, {}).setdefault(hosts[worker].name, []).append(worker)
            for way, clients in ways.items():
                route = routes.setdefault((stream.source, way, repr(clients)), Route(stream.source, way, clients, []))
                route.phases.append(phase.name)
    order = {name: place for place, name in enumerate(entities)}
    return sorted(routes.values(), key=lambda route: (order[route.source], len(route.routers), route.routers))
