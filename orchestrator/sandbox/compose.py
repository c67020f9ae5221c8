"""The Compose project for a cluster: one container for each device."""

import os
import re
from dataclasses import asdict, dataclass
from ipaddress import IPv4Network
from pathlib import Path

from orchestrator.sandbox.access import USER
from orchestrator.sandbox.engine import Engine
from orchestrator.sandbox.limits import link_script
from orchestrator.spec.cluster import Hardware
from orchestrator.storage import short_hash, write_private
from orchestrator.templating import render

COMPOSE_SECONDS = 900
_STATE = f"/home/{USER}/.local/state/deploy"


def project_name(cluster: str) -> str:
    """Compose allows fewer names than we do, and users may share an engine; the hash keeps them apart."""
    return f"deploy-{re.sub(r'[^a-z0-9]+', '-', cluster.lower())[:30]}-{short_hash([cluster, os.getuid()])[:6]}"


@dataclass(frozen=True)
class Service:
    device: str
    ipv4: str
    image: str
    authorized_key: str
    hardware: Hardware

    @property
    def on_boot(self) -> str:
        # Docker makes the volume and the folders above it for root.
        owned = f"/home/{USER}/.local /home/{USER}/.local/state {_STATE} {_STATE}/environments"
        return f"chown {USER}: {owned}\n{link_script(self.hardware, self.ipv4)}"

    @property
    def digest(self) -> str:
        return short_hash([asdict(self), self.on_boot])


def compose_up(
    engine: Engine, project: str, folder: Path, subnet: IPv4Network, services: list[Service], changed: list[str]
) -> None:
    """Only the `changed` services are touched, and containers that are no longer services are removed."""
    values = {"project": project, "subnet": subnet, "services": services, "environments": f"{_STATE}/environments"}
    write_private(folder / "compose.yaml", render("compose.yaml.j2", **values))
    command = ["compose", "--file", str(folder / "compose.yaml"), "up", "--detach", "--remove-orphans"]
    command += ["--force-recreate", *changed] if changed else ["--no-recreate"]
    engine.run(command, COMPOSE_SECONDS, "start the containers", "`deploy down` clears what was made; then try again.")


def compose_down(engine: Engine, project: str, volumes: bool) -> None:
    # With no file Compose goes by its labels alone, so this works from any checkout.
    command = ["compose", "--project-name", project, "down", "--remove-orphans"]
    if volumes:
        command.append("--volumes")
    engine.run(command, COMPOSE_SECONDS, "remove the containers", "Run `deploy down` again.")
