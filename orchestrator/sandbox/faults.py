"""Stop, cut off and restore a container."""

from orchestrator.errors import DeployError
from orchestrator.sandbox.compose import Service
from orchestrator.sandbox.containers import Container
from orchestrator.sandbox.engine import Engine
from orchestrator.sandbox.limits import link_script


def stop(engine: Engine, container: Container) -> None:
    """As if its power were pulled: nothing in it gets to say goodbye."""
    if container.state in ("running", "paused"):
        with engine.api("stop the container") as api:
            api.kill(container.id)
            api.wait(container.id, timeout=30)


def cut(engine: Engine, container: Container, network: str) -> None:
    if container.is_connected:
        with engine.api("disconnect the container") as api:
            api.disconnect_container_from_network(container.id, network)


def restore(engine: Engine, container: Container, network: str, service: Service) -> None:
    with engine.api(f"restore {service.device}") as api:
        if container.state == "paused":
            api.unpause(container.id)
        if not container.is_connected:
            api.connect_container_to_network(container.id, network, ipv4_address=container.ipv4)
        if container.trouble == "stopped":
            api.start(container.id)
        elif not container.is_connected and service.hardware.impairments:  # its interface is a new one
            script = link_script(service.hardware, container.ipv4)
            job = api.exec_create(container.id, ["sh", "-ec", script])["Id"]
            said = api.exec_start(job).decode(errors="replace").strip()
            if api.exec_inspect(job)["ExitCode"]:
                raise DeployError(
                    f"its link could not be shaped again: {said}. Run `deploy down`, then `deploy up`.", "docker_failed"
                )
