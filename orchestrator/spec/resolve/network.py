"""Checks on the cluster as a network: ports and paths."""

from orchestrator.domain.topology import MAIN_SERVER
from orchestrator.spec.cluster import Cluster


def check_ports(cluster: Cluster) -> None:
    holders: dict[tuple[str, int], str] = {}
    for name, entity in cluster.entities.items():
        if not entity.port or entity.device not in cluster.devices:
            continue
        address = cluster.devices[entity.device].ipv4 or entity.device
        if (other := holders.setdefault((address, entity.port), name)) != name:
            line = cluster.document.line((*cluster.origins[other], "port"))
            cause = f"{name} and {other} (line {line}) both use port {entity.port} on {entity.device}"
            fix = "change one, or leave it out to have one assigned"
            cluster.document.report((*cluster.origins[name], "port"), cause, fix)


def check_paths(cluster: Cluster) -> None:
    """Only routers forward, so every router needs a path of routers to the main server's."""
    document, home = cluster.document, cluster.entities[MAIN_SERVER].routers[:1]
    if not home:
        return
    neighbours: dict[str, set[str]] = {name: set() for name, each in cluster.entities.items() if each.kind == "router"}
    for name in neighbours:
        for other in cluster.entities[name].routers:
            neighbours[name].add(other)
            neighbours[other].add(name)
    reached, frontier = set(home), list(home)
    while frontier:
        new = neighbours[frontier.pop()] - reached
        reached |= new
        frontier += new
    attached: dict[str, list[str]] = {name: [name] for name in neighbours if name not in reached}
    for entity in cluster.entities.values():
        for router in entity.routers if entity.kind != "router" else ():
            attached.get(router, []).append(entity.name)
    for router, names in attached.items():
        cause = f"no path of routers reaches {', '.join(names[:10])} from the main server's router {home[0]}"
        document.report(cluster.origins[router], cause, f"link {router} to the rest, as in `links: [{home[0]}]`")
