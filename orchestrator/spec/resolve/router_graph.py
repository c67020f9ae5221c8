"""The routers and their links as an undirected graph."""

from collections import deque
from collections.abc import Mapping

from orchestrator.domain.topology import Entity

Neighbours = dict[str, dict[str, None]]  # the inner dicts are sets that keep the spec's order


def router_neighbours(entities: Mapping[str, Entity]) -> Neighbours:
    """A link carries traffic both ways, whichever router dials."""
    neighbours: Neighbours = {name: {} for name, entity in entities.items() if entity.kind == "router"}
    for name in neighbours:
        for other in entities[name].routers:
            neighbours[name][other] = None
            neighbours[other][name] = None
    return neighbours


def shortest_ways(neighbours: Neighbours, start: str, without: str | None = None) -> dict[str, str]:
    """For each router that `start` reaches, nearest first, the one before it on a shortest way."""
    previous = {start: start}
    queue = deque([start])
    while queue:
        router = queue.popleft()
        for other in neighbours[router]:
            if other not in previous and other != without:
                previous[other] = router
                queue.append(other)
    return previous
