"""Checks on the cluster as a network: ports and paths."""

from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.resolve.router_graph import router_neighbours, shortest_ways


def check_ports(cluster: Cluster) -> None:
    first_at: dict[tuple[str, int], str] = {}
    for name, entity in cluster.entities.items():
        if not entity.port or entity.device not in cluster.devices:
            continue
        address = cluster.devices[entity.device].ipv4 or entity.device
        other = first_at.setdefault((address, entity.port), name)
        if other != name:
            line = cluster.document.line((*cluster.origins[other], "port"))
            cause = f"{name} and {other} (line {line}) both use port {entity.port} on {entity.device}"
            fix = "change one, or leave it out to have one assigned"
            cluster.document.report((*cluster.origins[name], "port"), cause, fix)


def check_paths(cluster: Cluster) -> None:
    """Only routers forward, so every router needs a path of routers to the main server's."""
    main_server = cluster.entities[MAIN_SERVER]
    if not main_server.routers:
        return
    home = main_server.routers[0]
    neighbours = router_neighbours(cluster.entities)
    reached = shortest_ways(neighbours, home)
    cut_off = {router: [router] for router in neighbours if router not in reached}
    for entity in cluster.entities.values():
        if entity.kind != "router":
            for router in entity.routers:
                if router in cut_off:
                    cut_off[router].append(entity.name)
    for router, names in cut_off.items():
        cause = f"no path of routers reaches {', '.join(names[:10])} from the main server's router {home}"
        cluster.document.report(cluster.origins[router], cause, f"link {router} to the rest, as in `links: [{home}]`")
