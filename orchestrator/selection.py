"""Choose the target and the overlay: as told, else as `up` remembered, else from whether devices have addresses."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.compiler.keys import Keys
from orchestrator.errors import UsageError
from orchestrator.events import Events
from orchestrator.fleet.fleet import Fleet
from orchestrator.fleet.memory import Memory, Remembered
from orchestrator.fleet.targets import Host, LocalTarget, SshTarget, Target
from orchestrator.formats.topology import Topology
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.load import load_cluster
from orchestrator.wording import some

TARGETS = ("local", "docker", "ssh")


@dataclass(frozen=True)
class Selection:
    cluster: Cluster
    target: Target
    memory: Memory
    remembered: Remembered

    def describe(self) -> str:
        return f"{self.cluster.name} on {self.target.name}: {self.target.describe()}"

    def fleet(self, at_next_up: bool = False) -> Fleet:
        # A container that left the spec is Compose's to remove.
        return Fleet(self.target, [] if self.target.makes_devices else self.remembered.hosts, at_next_up)

    def keys(self) -> Keys:
        return Keys(self.memory.keys, self.cluster.name)

    def place(self, fleet: Fleet | None, events: Events) -> Topology:
        found = self.remembered.addresses | (fleet.found_addresses() if fleet else {})
        if unknown := self.target.undiscovered(found):
            events.warning(f"the address of {some(unknown)} is not known, and stands as loopback: give an `ipv4`")
        return self.target.place(found)

    def remember(self, hosts: Iterable[Host], topology: Topology) -> None:
        overlay = self.cluster.overlay.path if self.cluster.overlay else None
        addresses = {name: address.ipv4 for name, address in topology.devices.items()}
        self.memory.remember(self.target.name, Remembered(overlay, list(dict.fromkeys(hosts)), addresses))

    def forget(self) -> None:
        self.memory.forget(self.target.name)


def select(spec: Path, on: str | None, overlay: Path | None, accept_new_host_keys: bool) -> Selection:
    if on not in (None, *TARGETS):
        raise UsageError(f"there is no target '{on}'. Use --on with one of {', '.join(TARGETS)}.")
    cluster = load_cluster(spec, overlay)
    memory = Memory(spec, cluster.name)
    up = memory.targets()
    if on is None:
        candidates = [name for name in up if overlay is None or up[name].overlay == overlay.resolve()]
        if len(candidates) > 1:
            choices = " or ".join(f"--on {name}" for name in candidates)
            raise UsageError(f"{cluster.name} is up on more than one target. Say which: {choices}.")
        on = candidates[0] if candidates else None
    if on in up and overlay is None and (earlier := up[on].overlay):
        if earlier.exists():
            cluster = load_cluster(spec, earlier)
        elif on == "ssh":
            raise UsageError(
                f"the cluster was brought up with {earlier}, which is gone. Pass its new place to --devices."
            )
    on = on or ("ssh" if any(device.ssh for device in cluster.devices.values()) else "local")
    return Selection(cluster, _target(on, cluster, accept_new_host_keys), memory, up.get(on, Remembered()))


def _target(name: str, cluster: Cluster, accept_new_host_keys: bool) -> Target:
    if name == "docker":
        from orchestrator.sandbox.target import DockerTarget  # the SDK is slow to import

        return DockerTarget(cluster)
    return LocalTarget(cluster) if name == "local" else SshTarget(cluster, accept_new_host_keys)
