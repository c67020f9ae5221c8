"""Where a cluster runs: how its devices are reached, and which addresses they get."""

import re
import threading
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.compiler.placement import place_locally, place_on_devices
from orchestrator.compiler.release.platforms import Platform
from orchestrator.domain.topology import Topology
from orchestrator.errors import UsageError
from orchestrator.fleet.bootstrap import Launch
from orchestrator.fleet.connection import Pipe
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.ssh.config import Settings, resolve, split_destination
from orchestrator.fleet.ssh.secrets import Secrets
from orchestrator.fleet.targets.local import local_pipe
from orchestrator.fleet.user_interface import UserInterface
from orchestrator.spec.cluster import Cluster, Hardware
from orchestrator.wording import count, some

if TYPE_CHECKING:
    from orchestrator.fleet.ssh.dialer import Dialer


_ROUTE = re.compile(r"(?i)(HostName|Port|User|ProxyJump|ProxyCommand)[ =]")  # These decide which login is reached.


@dataclass(frozen=True)
class DeviceHost:
    """A device, and the way to the machine that it is on."""

    device: str
    ssh: str | None = None
    ssh_config: Path | None = None
    python: str | None = None
    home: str | None = None
    ssh_options: tuple[str, ...] = ()

    @property
    def place(self) -> tuple[str | None, ...]:
        """When this changes, the device has moved, and its entities are to be found at the old place."""
        return self.device, self.ssh, self.home, *filter(_ROUTE.match, self.ssh_options)

    @property
    def where(self) -> str:
        machine = self.ssh or "this machine"
        return f"{machine}, in {self.home}" if self.home else machine


class Target:
    name: str
    realm: str  # the folder on a device, so that a simulation and the real thing never meet
    makes_devices = False

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def describe(self) -> str:
        raise NotImplementedError

    def hosts(self) -> list[DeviceHost]:
        raise NotImplementedError

    def pipe(self, host: DeviceHost) -> Pipe:
        raise NotImplementedError

    def launch(self, host: DeviceHost) -> Launch:
        return Launch(host.python, self.cluster.least_python(host.device), host.home)

    def hang_up(self) -> None:
        """Close what the pipes share."""

    def place(self, found: dict[str, str]) -> Topology:
        """Give each entity its address. `found` has the addresses that logins have shown."""
        raise NotImplementedError

    def undiscovered(self, found: dict[str, str]) -> list[str]:
        """The devices whose address only a login can tell."""
        return []

    def absent(self, at_next_up: bool) -> set[str]:
        """Simulated devices that do not exist, or that `up` would first have to make or start."""
        return set()

    def blank_platform(self) -> Platform:
        """What an absent device will be."""
        raise NotImplementedError

    def changes(self) -> list[Change]:
        """What `provision` would do."""
        return []

    def provision(self, events: UserInterface) -> None:
        """Make the devices exist and answer."""

    def dismantle(self, purge: bool) -> bool:
        """Remove the devices themselves, if we make them. Returns whether their stored files were purged."""
        return False


class LocalTarget(Target):
    name = realm = "local"

    def describe(self) -> str:
        return f"{count(len(self.cluster.devices), 'device')} simulated on this machine"

    def hosts(self) -> list[DeviceHost]:
        return [DeviceHost(name, python=each.python, home=each.home) for name, each in self.cluster.devices.items()]

    def pipe(self, host: DeviceHost) -> Pipe:
        from orchestrator.agent.observe import has_gpu  # It brings most of the agent, which `compile` has no use for.

        launch = self.launch(host)
        if not launch.python and any(entity.cuda for entity in self.cluster.hosted(host.device)) and has_gpu():
            launch = replace(launch, python="python3")  # The one on the PATH has the user's own PyTorch.
        return local_pipe(launch)

    def provision(self, events: UserInterface) -> None:
        if limited := [name for name, device in self.cluster.devices.items() if device.hardware != Hardware()]:
            events.warning(f"the limits on {some(limited)} hold only with --on docker")

    def place(self, found: dict[str, str]) -> Topology:
        return place_locally(self.cluster)


class Credentials:
    """What a project's logins share, so that nothing is asked for twice."""

    def __init__(self, accept_new_host_keys: bool, events: UserInterface) -> None:
        self.accept_new_host_keys = accept_new_host_keys
        self.events = events
        self.secrets = Secrets(events)


class DialledTarget(Target):
    """One whose devices are reached over SSH."""

    def __init__(self, cluster: Cluster, credentials: Credentials) -> None:
        super().__init__(cluster)
        self._credentials = credentials
        self._lock = threading.Lock()
        self._dialer: Dialer | None = None
        self._jump_settings: dict[tuple[str, ...], Settings] = {}

    def dial(self, destination: str, config: Path | None, launch: Launch, options: tuple[str, ...] = ()) -> Pipe:
        login = resolve(destination, config, self._jump_settings, options)
        with self._lock:
            # Fabric is slow to import, and OpenSSH is asked about the other devices meanwhile.
            from orchestrator.fleet.ssh.dialer import Dialer
            from orchestrator.fleet.ssh.host_keys import HostKeys

            if self._dialer is None:
                host_keys = HostKeys(self._credentials.accept_new_host_keys, self._credentials.events)
                self._dialer = Dialer(host_keys, self._credentials.secrets)
        return self._dialer.pipe(login, launch.remote_command())

    def hang_up(self) -> None:
        if self._dialer:
            self._dialer.hang_up()


class SshTarget(DialledTarget):
    name = "ssh"
    realm = "clusters"

    def describe(self) -> str:
        overlay = f" from {self.cluster.overlay.label}" if self.cluster.overlay else ""
        return f"{count(len(self.cluster.devices), 'device')}{overlay}"

    def hosts(self) -> list[DeviceHost]:
        self._require_addresses()
        config = self.cluster.ssh_config
        return [
            DeviceHost(name, each.ssh, config, each.python, each.home, each.ssh_options)
            for name, each in self.cluster.devices.items()
        ]

    def pipe(self, host: DeviceHost) -> Pipe:
        return self.dial(str(host.ssh), host.ssh_config, self.launch(host), host.ssh_options)

    def place(self, found: dict[str, str]) -> Topology:
        self._require_addresses()
        return place_on_devices(self.cluster, self._addresses(found))

    def undiscovered(self, found: dict[str, str]) -> list[str]:
        addresses = self._addresses(found)
        return [name for name in self.cluster.devices if name not in addresses]

    def _addresses(self, found: dict[str, str]) -> dict[str, str]:
        """As written, else as found at a login, else as in the SSH destination."""
        addresses = {}
        for name, device in self.cluster.devices.items():
            candidates = device.ipv4, found.get(name), split_destination(str(device.ssh))[1]
            if ipv4 := next(filter(_is_ipv4, candidates), None):
                addresses[name] = ipv4
        return addresses

    def _require_addresses(self) -> None:
        if lacking := [name for name, device in self.cluster.devices.items() if not device.ssh]:
            raise UsageError(
                f"{self.cluster.document.label} gives no address for {', '.join(lacking[:10])}. Give each an `ssh` or "
                "`ipv4`, there or in a --devices file, or simulate the cluster with --on local."
            )


def _is_ipv4(text: str | None) -> bool:
    try:
        IPv4Address(text)
    except ValueError:
        return False
    return True
