"""What each router lets each device do: stand for the names whose traffic can come through that device."""

from collections import defaultdict

from orchestrator.compiler.routes import Network
from orchestrator.protocol.access import AccessList, Grant

# A router lists the issuers that it trusts in its TLS handshake, which has 64 kB for them.
MAX_ADMITTED_DEVICES = 2000


class AccessLists:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._everyone: set[str] = set()
        self._attached: dict[str, dict[str, set[str]]] = {router: defaultdict(set) for router in network.neighbours}
        for leaf in network.leaves:
            self._everyone.update(leaf.endpoints)
            for router in leaf.routers:
                self._attached[router][leaf.device].update(leaf.endpoints)

    def of(self, router: str) -> AccessList:
        own = self._attached[router]
        forwarded = self._forwarded(router)
        grants = []
        for device in sorted(own.keys() | forwarded.keys()):
            names = own.get(device, set()) | forwarded.get(device, set())
            # Listing the few that a neighbour may not stand for keeps the list as it is when the far side grows.
            if device in forwarded and 2 * len(names) > len(self._everyone):
                grants.append(Grant(device, tuple(sorted(self._everyone - names)), is_inverted=True))
            else:
                grants.append(Grant(device, tuple(sorted(names))))
        return AccessList(tuple(grants))

    def _forwarded(self, router: str) -> dict[str, set[str]]:
        """For each device with a neighbour of `router`, the names that can be reached by way of that neighbour."""
        forwarded: dict[str, set[str]] = defaultdict(set)
        neighbours = self._network.neighbours[router]
        for side in self._network.sides(router):
            names: set[str] = set()
            for other in side:
                names.update(*self._attached[other].values())
            for neighbour in side & neighbours.keys():
                forwarded[self._network.topology.entities[neighbour].device] |= names
        return forwarded
