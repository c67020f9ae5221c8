"""Looking at a cluster's containers through the engine."""

from orchestrator.sandbox.compose import project_name


def containers(engine, workspace):
    """By the device that each one is."""
    label = f"com.docker.compose.project={project_name(workspace.spec['name'])}"
    found = engine.containers.list(all=True, filters={"label": label})
    return {each.labels["com.docker.compose.service"]: each for each in found}
