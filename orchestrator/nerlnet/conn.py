"""The conn document, `conn_<name>.json`: the links between entities."""

from orchestrator.domain.topology import Topology
from orchestrator.nerlnet.documents import ConnDocument, as_document


def write_conn(topology: Topology) -> ConnDocument:
    links = {router.name: list(router.routers) for router in topology.of_kind("router")}
    for entity in topology.entities.values():
        # Stock routes through anything that has two links, and loses that traffic. So it gets only the first choice.
        # It links the API server to the main server's router by itself.
        if entity.kind not in ("router", "api_server"):
            links[entity.routers[0]].append(entity.name)
    dials = {entity.name: list(entity.routers) for entity in topology.entities.values()}
    return {"connectionsMap": links, "x_deploy": {"dials": dials}}


def read_dials(conn: object) -> dict[str, tuple[str, ...]]:
    """The routers that each entity dials."""
    dials = as_document(ConnDocument, conn)["x_deploy"]["dials"]
    return {name: tuple(routers) for name, routers in dials.items()}
