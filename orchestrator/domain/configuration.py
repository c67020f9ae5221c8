"""What a running entity takes from the topology, by the name that a plan gives each part."""

from dataclasses import asdict

from orchestrator.domain.codec import to_json
from orchestrator.domain.topology import Entity, Topology


def own_configuration(topology: Topology, entity: Entity) -> dict[str, object]:
    parts: dict[str, object] = {
        "address": asdict(topology.devices[entity.device]),
        "port": entity.port,
        "links": list(topology.links(entity).items()),
        "policy": entity.policy,
        "frequency": entity.frequency,
        "threads": entity.threads,
        "cuda": entity.cuda,
        "workers": [(worker.name, worker.model.name, worker.weights_name) for worker in entity.workers],
    }
    for worker in entity.workers:
        parts[f"model {worker.model.name}"] = to_json(worker.model)
        if worker.group:
            parts[f"group {worker.group.name}"] = to_json(worker.group)
    return parts


def link_configuration(topology: Topology, entity: Entity) -> dict[str, object]:
    """What only our own runtime takes, beyond `own_configuration`."""
    local_peers = {name: sorted(peers) for name, peers in topology.local_peers(entity).items()}
    return {"routers": topology.dialled(entity), "peers on its device": local_peers}
