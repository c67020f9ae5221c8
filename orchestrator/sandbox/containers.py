"""A Compose project's containers and network, as the engine reports them."""

from dataclasses import dataclass
from ipaddress import IPv4Network, ip_network
from pathlib import PurePosixPath
from typing import Any

from orchestrator.agent.stored_runs import COLLECTED
from orchestrator.domain.topology import API_SERVER
from orchestrator.protocol.filenames import RUNS_FOLDER
from orchestrator.sandbox.engine import Engine

_PROJECT = "com.docker.compose.project"


@dataclass(frozen=True)
class Container:
    id: str
    ipv4: str
    settings: str
    state: str
    is_connected: bool
    ssh_port: int | None

    @property
    def trouble(self) -> str | None:
        """Why it cannot be reached."""
        if self.state != "running":
            return "paused" if self.state == "paused" else "stopped"
        return None if self.is_connected and self.ssh_port else "cut off"


def network_name(project: str) -> str:
    return f"{project}_lab"


def list_containers(engine: Engine, project: str) -> dict[str, Container]:
    with engine.api("list containers") as api:
        found = api.containers(all=True, filters={"label": [f"{_PROJECT}={project}", "deploy.ipv4"]})
    return {each["Labels"]["com.docker.compose.service"]: _container(each, project) for each in found}


def _container(found: dict[str, Any], project: str) -> Container:
    return Container(
        id=found["Id"],
        ipv4=found["Labels"]["deploy.ipv4"],
        settings=found["Labels"]["deploy.settings"],
        state=found["State"],
        is_connected=network_name(project) in found["NetworkSettings"]["Networks"],
        ssh_port=next((port.get("PublicPort") for port in found["Ports"] or () if port["PrivatePort"] == 22), None),
    )


def has_uncollected_runs(engine: Engine, container: Container) -> bool:
    """The engine lists a container's files even while it is stopped."""
    with engine.api("list a container's files") as api:
        paths = {change["Path"] for change in api.diff(container.id) or ()}
    runs = [path for path in paths if PurePosixPath(path).match(f"entities/{API_SERVER}/{RUNS_FOLDER}/*")]
    return any(f"{run}/{COLLECTED}" not in paths for run in runs)


def has_volumes(engine: Engine, project: str) -> bool:
    with engine.api("list volumes") as api:
        return bool(api.volumes(filters={"label": f"{_PROJECT}={project}"})["Volumes"])


def list_subnets(engine: Engine) -> dict[str, list[IPv4Network]]:
    """By the network's name."""
    with engine.api("list networks") as api:
        networks = api.networks()
    subnets = {
        network["Name"]: [
            ip_network(each["Subnet"], False) for each in network["IPAM"]["Config"] or () if each.get("Subnet")
        ]
        for network in networks
    }
    return {name: [each for each in found if isinstance(each, IPv4Network)] for name, found in subnets.items()}
