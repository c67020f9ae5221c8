"""A Compose project's containers and network, as the engine reports them."""

from dataclasses import dataclass
from ipaddress import IPv4Network, ip_network
from pathlib import PurePosixPath

from orchestrator.agent.jobs import UNCOLLECTED_FILE
from orchestrator.agent.stored_runs import COLLECTED
from orchestrator.domain.topology import API_SERVER
from orchestrator.protocol.filenames import RUNS_FOLDER
from orchestrator.sandbox.engine import Engine

_PROJECT = "com.docker.compose.project"


@dataclass(frozen=True)
class Container:
    id: str
    ipv4: str
    settings: str  # the digest of the service that it was made from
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
        listed = api.containers(all=True, filters={"label": [f"{_PROJECT}={project}", "deploy.ipv4"]})
    containers = {}
    for found in listed:
        labels = found["Labels"]
        published = {port["PrivatePort"]: port.get("PublicPort") for port in found["Ports"] or ()}
        containers[labels["com.docker.compose.service"]] = Container(
            id=found["Id"],
            ipv4=labels["deploy.ipv4"],
            settings=labels["deploy.settings"],
            state=found["State"],
            is_connected=network_name(project) in found["NetworkSettings"]["Networks"],
            ssh_port=published.get(22),
        )
    return containers


def has_uncollected_runs(engine: Engine, container: Container) -> bool:
    """The engine lists a container's files even while it is stopped."""
    with engine.api("list a container's files") as api:
        paths = {change["Path"] for change in api.diff(container.id) or ()}
    runs = [path for path in paths if PurePosixPath(path).match(f"entities/{API_SERVER}/{RUNS_FOLDER}/*")]
    has_job = any(PurePosixPath(path).match(f"entities/*/{UNCOLLECTED_FILE}") for path in paths)
    return has_job or any(f"{run}/{COLLECTED}" not in paths for run in runs)


def has_volumes(engine: Engine, project: str) -> bool:
    with engine.api("list volumes") as api:
        return bool(api.volumes(filters={"label": f"{_PROJECT}={project}"})["Volumes"])


def list_subnets(engine: Engine) -> dict[str, list[IPv4Network]]:
    """By the network's name."""
    with engine.api("list networks") as api:
        networks = api.networks()
    subnets = {}
    for network in networks:
        texts = [config["Subnet"] for config in network["IPAM"]["Config"] or () if config.get("Subnet")]
        parsed = [ip_network(text, strict=False) for text in texts]
        subnets[network["Name"]] = [subnet for subnet in parsed if isinstance(subnet, IPv4Network)]
    return subnets
