"""The comm-map document, `conn_<name>.json`: the links between entities."""

from typing import Any

from orchestrator.domain.topology import Topology


def write_conn(topology: Topology) -> dict[str, Any]:
    links: dict[str, list[str]] = {router.name: list(router.routers) for router in topology.of_kind("router")}
    for entity in topology.entities.values():
        # Stock routes through anything with two links and loses that traffic, so it sees only the first choice.
        # It also links the API server to the main server's router by itself.
        if entity.kind not in ("router", "api_server"):
            links[entity.routers[0]].append(entity.name)
    return {
        "connectionsMap": links,
        "x_deploy": {"dials": {entity.name: list(entity.routers) for entity in topology.entities.values()}},
    }


def read_dials(conn: dict[str, Any]) -> dict[str, tuple[str, ...]]:
    return {name: tuple(routers) for name, routers in conn["x_deploy"]["dials"].items()}
