"""What a running entity takes from the topology, by the name that a plan gives each part."""

from dataclasses import asdict, replace

from orchestrator.domain.codec import to_json
from orchestrator.domain.topology import Entity, Topology


def own_configuration(topology: Topology, entity: Entity) -> dict[str, object]:
    """What any program reads once, as it starts."""
    return {
        "address": asdict(topology.devices[entity.device]),
        "port": entity.port,
        "links": list(topology.links(entity).items()),
        "policy": entity.policy,
        "frequency": entity.frequency,
        "threads": entity.threads,
        "cuda": entity.cuda,
    }


def worker_configuration(entity: Entity) -> dict[str, object]:
    """What our own runtime follows while it runs, and other programs read as they start."""
    parts: dict[str, object] = {
        "workers": [(worker.name, worker.model.name, worker.weights_name) for worker in entity.workers]
    }
    for worker in entity.workers:
        parts[f"model {worker.model.name}"] = to_json(worker.model)
        if worker.group:
            parts[f"group {worker.group.name}"] = to_json(worker.group)
    return parts


def link_configuration(topology: Topology, entity: Entity) -> dict[str, object]:
    """What only our own runtime reads as it starts, beyond `own_configuration`."""
    parts: dict[str, object] = {"routers": topology.dialled(entity)}
    if entity.file:
        # A source sends nothing to a group's servers, so they may come and go beside it.
        peers = topology.local_peers(entity).get(entity.name, frozenset())
        servers = {worker.name for peer in peers for worker in topology.hosts[peer].workers if worker.is_server}
        parts["peers on its device"] = sorted(peers - servers)
    return parts


def layout(topology: Topology) -> object:
    """All of the topology that `up` decides. Workers and epochs are left to each run."""
    entities = {name: replace(entity, workers=(), epochs=None) for name, entity in topology.entities.items()}
    return to_json([topology.devices, entities])
