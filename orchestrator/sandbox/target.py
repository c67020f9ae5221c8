"""`--on docker`: make the containers, then reach them over SSH like any other device."""

import shutil
from functools import cached_property
from ipaddress import IPv4Network
from pathlib import Path

from orchestrator import locations
from orchestrator.compiler.placement import place_in_containers
from orchestrator.compiler.release.platforms import Platform
from orchestrator.domain.topology import Topology
from orchestrator.errors import DeployError, UsageError
from orchestrator.events import Events
from orchestrator.fleet.connection import Pipe, Unreachable
from orchestrator.fleet.parallel import on_each
from orchestrator.fleet.plan.change import Change
from orchestrator.fleet.targets.target import Credentials, DeviceHost, DialledTarget
from orchestrator.fleet.user_interface import UserInterface
from orchestrator.sandbox import faults, image
from orchestrator.sandbox.access import Access
from orchestrator.sandbox.compose import Service, compose_down, compose_up, project_name
from orchestrator.sandbox.containers import (
    Container,
    has_uncollected_runs,
    has_volumes,
    list_containers,
    list_subnets,
    network_name,
)
from orchestrator.sandbox.engine import Endpoint, Engine, find_endpoint
from orchestrator.sandbox.limits import require_support
from orchestrator.sandbox.subnet import assign_addresses, choose_subnet, host_routes
from orchestrator.spec.cluster import Cluster, Hardware
from orchestrator.storage import write_private
from orchestrator.wording import count, some


class DockerTarget(DialledTarget):
    name = "docker"
    realm = "clusters"
    makes_devices = True

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster, Credentials(accept_new_host_keys=False, events=Events()))
        self._project = project_name(cluster.name)
        self._network = network_name(self._project)
        # This is not beside the spec, so that every checkout can log in.
        self._folder = locations.home("docker", self._project).absolute()
        self._access = Access(self._folder)
        self._engine_file = self._folder / "engine"

    def describe(self) -> str:
        devices = count(len(self.cluster.devices), "device")
        return f"{devices} as containers of {self._project}, at {self._endpoint.address}"

    def hosts(self) -> list[DeviceHost]:
        return [DeviceHost(device) for device in self.cluster.devices]

    def pipe(self, host: DeviceHost) -> Pipe:
        return self.dial(host.device, self.ssh_config_for(host.device), self.launch(host))

    def ssh_config_for(self, device: str) -> Path:
        """The file by which OpenSSH reaches the device's container under the device's name."""
        container = self._container(device)
        if container.trouble:
            raise Unreachable(
                f"its container is {container.trouble}", "unreachable", f"Run `deploy chaos restore {device}`."
            )
        if not self._access.is_pinned(container):
            self._access.await_and_pin(self._engine, container)
        return self._access.ssh_config

    def place(self, found: dict[str, str]) -> Topology:
        return place_in_containers(self.cluster, self._addresses)

    def absent(self, at_next_up: bool) -> set[str]:
        if at_next_up:
            return {change.device for change in self.changes()}
        return set(self.cluster.devices) - set(self._containers)

    def blank_platform(self) -> Platform:
        return Platform(image.PYTHON, "linux", self._architecture, bits=64, version=image.GLIBC)

    def changes(self) -> list[Change]:
        if chosen := [name for name, device in self.cluster.devices.items() if device.python or device.home]:
            raise UsageError(
                f"a container has one Python and one home, so {some(chosen)} cannot have the keys `python` and `home` "
                "on Docker. Move them to a --devices file, beside the real addresses."
            )
        changes = [
            Change(device, None, "stop", "its container goes, since the device has left the spec, or is left out")
            for device in self._containers
            if device not in self.cluster.devices
        ]
        for device, service in self._services().items():
            container = self._containers.get(device)
            if container is None:
                changes.append(Change(device, None, "start", "it has no container"))
            elif container.settings != service.digest:
                changes.append(Change(device, None, "restart", "its container's limits, image or key changed"))
            elif container.trouble:
                changes.append(Change(device, None, "start", f"its container is {container.trouble}"))
        if changes:
            self._engine.require_compose()
        return changes

    def provision(self, events: UserInterface) -> None:
        if not self.changes():
            return
        self._access.make_key()
        write_private(self._engine_file, self._endpoint.address.encode())
        services = self._services()
        existing = self._containers
        new = [
            name for name, each in services.items() if name not in existing or existing[name].settings != each.digest
        ]
        troubled = [name for name in services if name not in new and existing[name].trouble]
        if new:
            image.ensure_image(self._engine, events)
            require_support(self._engine, {name: services[name].hardware for name in new})
        if new or troubled:
            events.step(f"Starting {count(len(new + troubled), 'container')}")
        for name in troubled:
            faults.restore(self._engine, existing[name], self._network, services[name])
        if new or set(existing) - set(services):
            compose_up(self._engine, self._project, self._folder, self._subnet, list(services.values()), new)
        self._await(new + troubled)

    def dismantle(self, purge: bool) -> bool:
        for container in self._containers.values():
            if container.state == "paused":
                faults.stop(self._engine, container)
        self._engine.require_compose()
        purges = purge and has_volumes(self._engine, self._project)
        compose_down(self._engine, self._project, volumes=purge)
        shutil.rmtree(self._folder, ignore_errors=True)
        return purges

    def devices(self) -> list[str]:
        """Those that have a container, whether or not the spec still has them."""
        return list(self._containers)

    def has_uncollected_runs(self, device: str) -> bool:
        return has_uncollected_runs(self._engine, self._container(device))

    def wake(self, device: str) -> None:
        """Make a container answer. It is about to be removed, so its link is not shaped again."""
        container = self._container(device)
        if container.trouble:
            unlimited = Service(device, container.ipv4, image="", authorized_key="", hardware=Hardware())
            faults.restore(self._engine, container, self._network, unlimited)
            self._await([device])

    def strike(self, device: str, action: str) -> None:
        container = self._container(device)
        if action == "stop":
            faults.stop(self._engine, container)
        elif action == "cut":
            faults.cut(self._engine, container, self._network)
        else:
            faults.restore(self._engine, container, self._network, self._services()[device])
            self._await([device])

    def _container(self, device: str) -> Container:
        if device not in self._containers:
            raise DeployError(f"{device} has no container. Run `deploy up --on docker` first.", "not_up")
        return self._containers[device]

    def _await(self, devices: list[str]) -> None:
        del self._containers  # they are listed again, since a start changes their ports
        started = {device: self._container(device) for device in devices}
        on_each(
            devices, lambda name: self._access.await_and_pin(self._engine, started[name]), "not every container started"
        )

    def _services(self) -> dict[str, Service]:
        name = image.image_name()
        key = self._access.public_key()
        devices = self.cluster.devices.items()
        return {device: Service(device, self._addresses[device], name, key, each.hardware) for device, each in devices}

    def _require_same_engine(self) -> None:
        """Another engine has none of the containers, so `down` would end well and leave them running."""
        made_at = self._engine_file.read_text(encoding="utf-8") if self._engine_file.exists() else None
        if made_at and made_at != self._endpoint.address:
            raise DeployError(
                f"its containers were made by the Docker engine at {made_at}, and not at {self._endpoint.address}",
                "docker_unavailable",
                f"Switch back, with DOCKER_CONTEXT or DOCKER_HOST. If that engine is gone, delete {self._engine_file}.",
            )

    @cached_property
    def _endpoint(self) -> Endpoint:
        return find_endpoint()

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self._endpoint)

    @cached_property
    def _architecture(self) -> str:
        with self._engine.api("describe itself") as api:
            return str(api.info()["Architecture"])

    @cached_property
    def _containers(self) -> dict[str, Container]:
        containers = list_containers(self._engine, self._project)
        if containers:
            self._access.write_config(containers)
        else:
            self._require_same_engine()
        return containers

    @cached_property
    def _subnet(self) -> IPv4Network:
        subnets = list_subnets(self._engine)
        if subnets.get(self._network):
            return subnets[self._network][0]
        written = [IPv4Network(device.ipv4) for device in self.cluster.devices.values() if device.ipv4]
        of_docker = [subnet for network in subnets.values() for subnet in network]
        return choose_subnet(self._project, taken=[*host_routes(), *written, *of_docker])

    @cached_property
    def _addresses(self) -> dict[str, str]:
        existing = {device: container.ipv4 for device, container in self._containers.items()}
        return assign_addresses(self._subnet, self.cluster.devices, existing)
