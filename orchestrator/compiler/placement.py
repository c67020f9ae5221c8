"""Give every device an address and every entity a port."""

import hashlib
from collections import Counter
from dataclasses import replace

from orchestrator.errors import UsageError
from orchestrator.formats.topology import Address, Topology
from orchestrator.spec.cluster import Cluster

LOOPBACK = "127.0.0.1"
# Below the range from which Linux and macOS take the ports of outgoing connections.
PORTS = range(10_000, 32_768)


def place_locally(cluster: Cluster) -> Topology:
    """All on this machine. A written port holds only if it was not meant for another machine, and is used once."""
    uses = Counter(entity.port for entity in cluster.entities.values())
    kept = {
        name: entity.port
        for name, entity in cluster.entities.items()
        if entity.port and uses[entity.port] == 1 and not cluster.devices[entity.device].ssh
    }
    # Its own ports, so that the simulation can run beside the real thing on a machine that is also a device.
    return _place(cluster, dict.fromkeys(cluster.devices, Address(LOOPBACK, LOOPBACK)), kept, salt="local")


def place_on_devices(cluster: Cluster, known: dict[str, str]) -> Topology:
    """An address that is not `known` yet is written as loopback."""
    addresses = {}
    for name, device in cluster.devices.items():
        ipv4 = known.get(name, LOOPBACK)
        addresses[name] = Address(ipv4, device.bind or ipv4)
    return _place(cluster, addresses, _written_ports(cluster), salt="")


def place_in_containers(cluster: Cluster, addresses: dict[str, str]) -> Topology:
    """The real ports, on the simulation's own addresses."""
    own = {name: Address(ipv4, ipv4) for name, ipv4 in addresses.items()}
    return _place(cluster, own, _written_ports(cluster), salt="")


def _written_ports(cluster: Cluster) -> dict[str, int]:
    return {name: entity.port for name, entity in cluster.entities.items() if entity.port}


def _place(cluster: Cluster, addresses: dict[str, Address], ports: dict[str, int], salt: str) -> Topology:
    taken: dict[str, set[int]] = {address.ipv4: set() for address in addresses.values()}
    for name, port in ports.items():
        taken[addresses[cluster.entities[name].device].ipv4].add(port)
    entities = {}
    for name, entity in cluster.entities.items():
        used = taken[addresses[entity.device].ipv4]
        entities[name] = replace(entity, port=ports.get(name) or _free_port(f"{salt}/{cluster.name}/{name}", used))
        used.add(entities[name].port)
    return Topology(cluster.name, addresses, entities)


def _free_port(seed: str, used: set[int]) -> int:
    """The port depends on the names alone, so it stays put as the spec grows."""
    first = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:4])
    for step in range(len(PORTS)):
        if (port := PORTS[(first + step) % len(PORTS)]) not in used:
            return port
    raise UsageError(f"over {len(PORTS):,} entities share one address. Spread them over more devices.")
