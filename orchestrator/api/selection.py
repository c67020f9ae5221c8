"""Choose the target, the overlay and the devices: as told, else as at the last `up`, else from the spec."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.api.spec_origin import SpecOrigin
from orchestrator.domain.topology import Topology
from orchestrator.errors import UsageError
from orchestrator.events import Events
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.targets.local_state import LastUp, LocalState
from orchestrator.fleet.targets.target import Credentials, DeviceHost, LocalTarget, SshTarget, Target
from orchestrator.protocol.filenames import RUNS_FOLDER
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.document import suggest
from orchestrator.spec.load import resolve_cluster
from orchestrator.spec.resolve.without import find_devices, leave_out, split_names
from orchestrator.spec.settings import Setting
from orchestrator.wording import some

if TYPE_CHECKING:
    from orchestrator.compiler.release.keys import Keys
    from orchestrator.fleet.fleet import CanSpare, Fleet, Only

TARGETS = ("local", "docker", "ssh")


@dataclass(frozen=True)
class Selection:
    cluster: Cluster
    target: Target
    local_state: LocalState
    last_up: LastUp
    only: Only | None

    @property
    def runs(self) -> Path:
        return self.cluster.document.path.parent / RUNS_FOLDER

    @property
    def runs_a_job(self) -> bool:
        """Whether `run` starts the playbook's job, and not an experiment."""
        return bool(self.cluster.playbook and self.cluster.playbook.spec.job)

    def describe(self) -> str:
        text = f"{self.cluster.name} on {self.target.name}: {self.target.describe()}"
        if self.cluster.left_out:
            text += f", without {some(self.cluster.left_out)}"
        if self.only:
            names = (name for device, entities in self.only.items() for name in sorted(entities or [device]))
            text += f", only {some(names)}"
        return text

    def fleet(
        self,
        at_next_up: bool = False,
        claim: Claim | None = None,
        can_spare: CanSpare | None = None,
        leftovers: Sequence[DeviceHost] = (),
    ) -> Fleet:
        from orchestrator.fleet.fleet import Fleet  # `compile` and `graph` do without it.

        self.cluster.raise_device_problems()
        # A container that left the spec is Compose's to remove.
        earlier = [] if self.target.makes_devices else [*self.last_up.hosts, *leftovers]
        earlier = [host for host in earlier if host.device not in self.cluster.left_out]
        return Fleet(self.target, earlier, at_next_up, self.only, claim, can_spare, self.last_up.addresses)

    def keys(self) -> Keys:
        from orchestrator.compiler.release.keys import Keys  # slow to import

        return Keys(self.local_state.keys, self.cluster.name)

    def place(self, fleet: Fleet | None, events: Events) -> Topology:
        found = self.last_up.addresses | (fleet.found_addresses() if fleet else {})
        if unknown := self.target.undiscovered(found):
            if fleet and fleet.claim and fleet.only:
                raise UsageError(f"the address of {some(unknown)} is not known yet. Give an `ipv4`, or drop --only.")
            events.warning(f"the address of {some(unknown)} is not known, and stands as loopback: give an `ipv4`")
        return self.target.place(found)

    def remember(self, hosts: Iterable[DeviceHost], topology: Topology, is_done: bool = False) -> None:
        """Earlier hosts are forgotten only when `up` `is_done`, and has cleared them."""
        overlay = self.cluster.overlay.path if self.cluster.overlay else None
        left_out = self.cluster.left_out
        addresses = {name: ipv4 for name, ipv4 in self.last_up.addresses.items() if name in left_out}
        addresses |= {name: address.ipv4 for name, address in topology.devices.items()}
        earlier = (host for host in self.last_up.hosts if not is_done or self.only or host.device in left_out)
        without = left_out if is_done else self.last_up.without
        self.local_state.save(
            self.target.name, LastUp(overlay, [*dict.fromkeys([*hosts, *earlier])], addresses, without)
        )

    def forget(self) -> None:
        self.local_state.remove(self.target.name)


@dataclass(frozen=True)
class Choices:
    """What a command was told to act on."""

    on: str | None = None
    overlay: Path | None = None
    settings: Sequence[Setting] = ()
    only: Sequence[str] = ()
    without: Sequence[str] | None = ()  # None is as at the last `up`
    must_work: bool = True  # false if what `without` leaves is only to be stopped
    seeks_files: bool = False  # with nothing up, it goes where the cluster has left files
    is_visit: bool = False  # with nothing up, it must not take other machines for the last real ones


def select(spec: SpecOrigin, choices: Choices, credentials: Credentials) -> Selection:
    if choices.on not in (None, *TARGETS):
        raise UsageError(f"there is no target '{choices.on}'. Use --on with one of {', '.join(TARGETS)}.")
    cluster = resolve_cluster(spec.read(choices.settings), choices.overlay)
    local_state = LocalState(spec.path, cluster.name)
    up = local_state.targets()
    on = choices.on or _target_that_is_up(cluster.name, up, choices.overlay)
    remembered = up
    if choices.seeks_files and on not in up:
        remembered = {name: left for name, left in local_state.leftovers().items() if left.hosts}
        on = on or _target_with_files(cluster, remembered, choices.overlay)
    if choices.is_visit and on is None and choices.overlay is None:
        _require_same_devices(cluster, local_state.leftovers().get("ssh"))
    if on in remembered and choices.overlay is None and (earlier := remembered[on].overlay):
        if earlier.exists():
            cluster = resolve_cluster(spec.read(choices.settings), earlier)
        elif on == "ssh":
            fix = "Pass its new place to --devices."
            if on not in up:
                fix += f" To give up the files on those devices, delete {local_state.leftovers_file(on)}."
            raise UsageError(f"the cluster was brought up with {earlier}, which is gone. {fix}")
    on = on or _default_target(cluster)
    last_up = up.get(on, LastUp())
    without = choices.without
    if without is None:
        without = [name for name in last_up.without if name in cluster.devices]
    if without:
        cluster = leave_out(cluster, find_devices(cluster, without), choices.must_work)
    only = _only(cluster, split_names(choices.only))
    return Selection(cluster, _target(on, cluster, credentials), local_state, last_up, only)


def _target_that_is_up(cluster: str, up: dict[str, LastUp], overlay: Path | None) -> str | None:
    candidates = [name for name in up if overlay is None or up[name].overlay == overlay.resolve()]
    if len(candidates) > 1:
        options = " or ".join(f"--on {name}" for name in candidates)
        raise UsageError(f"{cluster} is up on more than one target. Say which: {options}.")
    return candidates[0] if candidates else None


def _default_target(cluster: Cluster) -> str:
    return "ssh" if any(device.ssh for device in cluster.devices.values()) else "local"


def _target_with_files(cluster: Cluster, leftovers: dict[str, LastUp], overlay: Path | None) -> str:
    """Real devices in the spec come first, since another checkout may have brought the cluster up on them."""
    default = _default_target(cluster)
    if overlay or default == "ssh" or default in leftovers or not leftovers:
        return default
    if len(leftovers) > 1:
        options = " or ".join(f"--on {name}" for name in leftovers)
        raise UsageError(f"{cluster.name} has files on more than one target. Say which: {options}.")
    return next(iter(leftovers))


def _require_same_devices(cluster: Cluster, last: LastUp | None) -> None:
    default = _default_target(cluster)
    if last and (last.overlay or default != "ssh"):
        devices = shlex.quote(os.path.relpath(last.overlay)) if last.overlay else "FILE"
        other = "those in the spec" if default == "ssh" else "this machine"
        raise UsageError(
            f"{cluster.name} is down, and was last on real devices that the spec does not name. "
            f"Pass --devices {devices} for those, or --on {default} for {other}."
        )


def _only(cluster: Cluster, names: Sequence[str]) -> Only | None:
    aliases = cluster.aliases()
    chosen: dict[str, frozenset[str] | None] = {}
    for name in names:
        if name not in aliases and not cluster.devices_named(name):
            raise UsageError(
                f"there is no device or entity '{name}': {suggest(name, [*cluster.devices, *aliases], '')}"
            )
        for entity in (cluster.entities[each] for each in aliases.get(name, ())):
            is_whole = cluster.playbook and cluster.playbook.is_per_device
            chosen[entity.device] = None if is_whole else (chosen.get(entity.device) or frozenset()) | {entity.name}
    return chosen | {device: None for name in names for device in cluster.devices_named(name)} or None


def _target(name: str, cluster: Cluster, credentials: Credentials) -> Target:
    if name == "docker":
        from orchestrator.sandbox.target import DockerTarget  # the SDK is slow to import

        return DockerTarget(cluster)
    return LocalTarget(cluster) if name == "local" else SshTarget(cluster, credentials)
