"""What an entity knows about itself: its part of the topology, its release and its keys."""

import json
import os
import ssl
from dataclasses import dataclass
from pathlib import Path

from orchestrator.domain.topology import Entity
from orchestrator.nerlnet.dc import read_topology
from orchestrator.protocol.filenames import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE, document_file

RECONFIGURED = "`deploy up` changed its settings during the run. Run again."


class RuntimeFault(Exception):
    """Shown to the user as it is, without a traceback."""


@dataclass(frozen=True)
class Host:
    """An entity as one release has it. Each run may bring other workers, and `latest` shows those.

    `up` restarts the entity for a change to anything else that it relies on: see `domain.configuration`.
    """

    cluster: str
    release: Path
    entity: Entity
    bind: str
    address: str  # where peers reach it without a router
    links: dict[str, tuple[str, int]]
    dialled: dict[str, str]  # those of its `links` that it opens itself, with their devices
    local_peers: dict[str, frozenset[str]]  # for each of its endpoints, those that it reaches only within the device
    identities: dict[str, str]  # of its endpoints
    crowd: int  # how many endpoints its first router has, which only a timeout goes by

    @classmethod
    def load(cls, release: Path, cluster: str, name: str) -> "Host":
        dc, conn = (json.loads((release / document_file(prefix, cluster)).read_bytes()) for prefix in ("dc", "conn"))
        topology = read_topology(dc, conn)
        entity = topology.entities[name]
        device = topology.devices[entity.device]
        return cls(
            cluster=cluster,
            release=release,
            entity=entity,
            bind=device.bind,
            address=device.ipv4,
            links=topology.links(entity),
            dialled=topology.dialled(entity),
            local_peers=topology.local_peers(entity),
            identities={name: topology.identity(name) for name in entity.endpoints},
            crowd=sum(each.routers[:1] == entity.routers[:1] for each in topology.hosts.values()),
        )

    @property
    def device_folder(self) -> Path:
        """The cluster's private folder on this device. Each simulated device has its own."""
        return self.release.parents[1]

    def current_release(self) -> Path:
        """It may be newer than the one that this entity runs from."""
        return (self.device_folder / "current").resolve()

    def latest(self) -> "Host":
        """This entity as the device's current release has it."""
        return Host.load(self.current_release(), self.cluster, self.entity.name)

    def piece(self, name: str) -> Path:
        return Path(os.environ["DEPLOY_DATA"], name)

    def tls(self, protocol: int) -> ssl.SSLContext:
        """Presents this device's certificate, and trusts only the cluster's own."""
        context = ssl.SSLContext(protocol)
        context.load_verify_locations(self.release / AUTHORITY_FILE)
        context.load_cert_chain(self.release / CERTIFICATE_FILE, self.release / KEY_FILE)
        context.verify_mode = ssl.CERT_REQUIRED
        return context
