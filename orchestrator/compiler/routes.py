"""The routers as a graph: the way between two entities, and the routers that have no way round."""

import functools
import itertools
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from orchestrator.domain.topology import MAIN_SERVER, Entity, Topology
from orchestrator.spec.resolve.router_graph import router_neighbours, shortest_ways

_NAMED = 20
_SENDER = ""  # it stands among the routers, under a name that none can have


@dataclass(frozen=True)
class WeakPoint:
    router: str
    count: int  # of the entities that its loss would cut off from the main server
    cut_off: list[str]  # the first of them


@dataclass(frozen=True)
class _Block:
    """Routers that stay connected to each other and to their `gate` when any one is lost."""

    gate: str  # every way from the sender to them crosses it
    routers: set[str]


class Network:
    def __init__(self, topology: Topology) -> None:
        self.topology = topology
        self.neighbours = router_neighbours(topology.entities)
        self.leaves = [entity for entity in topology.entities.values() if entity.kind != "router"]
        self._homes = topology.entities[MAIN_SERVER].routers
        self._trees: dict[str, dict[str, str]] = {}
        self._block_trees: dict[tuple[str, ...], dict[str, _Block]] = {}

    def route(self, sender: Entity, receiver: Entity) -> list[str]:
        """The routers on a shortest way, when all are up."""
        start = sender.routers[0]
        if start not in self._trees:
            self._trees[start] = shortest_ways(self.neighbours, start)
        way = [receiver.routers[0]]
        while way[-1] != start:
            way.append(self._trees[start][way[-1]])
        return way[::-1]

    def may_cross(self, sender: Entity, receiver: Entity) -> set[str]:
        """The routers on any way without a loop, since each such way is the shortest when enough others are down."""
        if sender.routers not in self._block_trees:
            self._block_trees[sender.routers] = self._blocks(sender.routers)
        blocks = self._block_trees[sender.routers]
        crossed: set[str] = set()
        for router in receiver.routers:
            while router != _SENDER and router not in crossed:
                crossed |= blocks[router].routers
                router = blocks[router].gate
        return crossed

    def sides(self, router: str) -> list[set[str]]:
        """The other routers, in the sets that would stay connected without `router`."""
        unseen = self.neighbours.keys() - {router}
        sides = []
        while unseen:
            frontier = [unseen.pop()]
            sides.append(set(frontier))
            while frontier and unseen:
                found = unseen & self.neighbours[frontier.pop()].keys()
                unseen -= found
                sides[-1] |= found
                frontier += found
        return sides

    def cut_off(self, down: Collection[str], broken_links: Collection[frozenset[str]]) -> set[str]:
        """The entities but routers that have no way to the main server without these routers and links."""
        frontier = [router for router in self._homes if router not in down]
        reached = set(frontier)
        while frontier:
            router = frontier.pop()
            for other in self.neighbours[router]:
                if other not in reached and other not in down and frozenset([router, other]) not in broken_links:
                    reached.add(other)
                    frontier.append(other)
        return {leaf.name for leaf in self.leaves if reached.isdisjoint(leaf.routers)}

    def in_order(self) -> list[str]:
        """Depth first from the main server's router, so that a line or a ring reads as one."""
        seen: dict[str, None] = {}
        stack = [self._homes[0]]
        while stack:
            if (name := stack.pop()) not in seen:
                seen[name] = None
                stack += reversed(self.neighbours[name])
        return list(seen)

    def weak_points(self) -> list[WeakPoint]:
        """The worst first."""
        home = self._homes[0]
        dominators = self._dominators()
        below: dict[str, list[str]] = {name: [] for name in dominators}
        counts = dict.fromkeys(dominators, 0)
        for name in reversed(list(dominators)[1:]):
            below[dominators[name]].insert(0, name)
            counts[dominators[name]] += counts[name] + 1
        points = [
            WeakPoint(name, counts[name], list(itertools.islice(_descendants(below, name), _NAMED)))
            for name in self.neighbours
            if name != home and counts[name]
        ]
        reached = shortest_ways(self.neighbours, self._homes[1], without=home) if len(self._homes) > 1 else {}
        lost = [name for name in self.neighbours if name != home and name not in reached]
        lost += [each.name for each in self.leaves if each.name != MAIN_SERVER and not reached.keys() & each.routers]
        if lost:
            points.insert(0, WeakPoint(home, len(lost), lost[:_NAMED]))
        return sorted(points, key=lambda each: -each.count)

    def _blocks(self, entries: tuple[str, ...]) -> dict[str, _Block]:
        """Each router's biconnected component, as seen from a sender that dials `entries`. This is Tarjan's search."""
        parents: dict[str, str] = {}
        depths = {_SENDER: 0}
        stack = [(_SENDER, entry) for entry in entries]
        while stack:
            parent, name = stack.pop()
            if name not in depths:
                parents[name] = parent
                depths[name] = depths[parent] + 1
                stack += [(name, other) for other in self.neighbours[name]]
        # The least depth that a link from each router, or from one below it, leads to.
        lowest = {name: 0 if name in entries else depths[name] for name in parents}
        for name in reversed(parents):
            for other in self.neighbours[name]:
                lowest[name] = min(lowest[name], lowest[other] if parents[other] == name else depths[other])
        blocks: dict[str, _Block] = {}
        for name, parent in parents.items():
            blocks[name] = blocks[parent] if lowest[name] < depths[parent] else _Block(parent, set())
            blocks[name].routers.add(name)
        return blocks

    def _dominators(self) -> dict[str, str]:
        """Each entity's immediate dominator: the last router that every way from the main server's must cross."""
        dominators = shortest_ways(self.neighbours, self._homes[0])
        order = {name: index for index, name in enumerate(dominators)}

        def meet(first: str, second: str) -> str:
            while first != second:
                if order[first] > order[second]:
                    first = dominators[first]
                else:
                    second = dominators[second]
            return first

        is_changing = True
        while is_changing:
            is_changing = False
            for name in list(order)[1:]:
                dominator = functools.reduce(meet, self.neighbours[name], dominators[name])
                is_changing |= dominator != dominators[name]
                dominators[name] = dominator
        return dominators | {each.name: functools.reduce(meet, each.routers) for each in self.leaves}


def _descendants(below: dict[str, list[str]], top: str) -> Iterator[str]:
    queue = deque(below[top])
    while queue:
        name = queue.popleft()
        yield name
        queue += below[name]
