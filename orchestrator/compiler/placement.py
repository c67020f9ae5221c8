"""Give every device an address and every entity a port."""

import hashlib
import os
import re
from collections import Counter
from dataclasses import replace

from orchestrator.domain.topology import Address, Topology
from orchestrator.errors import UsageError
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
    addresses = dict.fromkeys(cluster.devices, Address(LOOPBACK, LOOPBACK))
    # The salt gives it other ports than the real cluster has, so that both can run on a machine that is also a device.
    return _place(cluster, addresses, kept, salt="local", span=local_ports())


def local_ports() -> range:
    text = os.environ.get("DEPLOY_LOCAL_PORTS")
    if not text:
        return PORTS
    ends = re.fullmatch(r"(\d{1,5})-(\d{1,5})", text.replace(" ", ""))
    if not ends or not 1024 <= int(ends[1]) <= int(ends[2]) <= 65535:
        raise UsageError(f"DEPLOY_LOCAL_PORTS is '{text}'. Set it to a range within 1024-65535, such as 20000-29999.")
    return range(int(ends[1]), int(ends[2]) + 1)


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


def _place(
    cluster: Cluster, addresses: dict[str, Address], ports: dict[str, int], salt: str, span: range = PORTS
) -> Topology:
    taken: dict[str, set[int]] = {address.ipv4: set() for address in addresses.values()}
    for name, port in ports.items():
        taken[addresses[cluster.entities[name].device].ipv4].add(port)
    entities = {}
    for name, entity in cluster.entities.items():
        used = taken[addresses[entity.device].ipv4]
        port = ports.get(name) or _free_port(f"{salt}/{cluster.name}/{name}", used, span)
        used.add(port)
        entities[name] = replace(entity, port=port)
    return Topology(cluster.name, addresses, entities)


def _free_port(seed: str, used: set[int], span: range) -> int:
    """The port depends on the names alone, so it stays put as the spec grows."""
    first = int.from_bytes(hashlib.sha256(seed.encode()).digest()[:4])
    for step in range(len(span)):
        port = span[(first + step) % len(span)]
        if port not in used:
            return port
    raise UsageError(
        f"more entities share one address than ports {span[0]} to {span[-1]} can hold. Spread them over more devices, "
        "or widen DEPLOY_LOCAL_PORTS if it is set."
    )
