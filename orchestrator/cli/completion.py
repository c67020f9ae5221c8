"""What the shell offers for an option's value."""

from collections.abc import Callable
from pathlib import Path

import typer


def words(*choices: str) -> Callable[[str], list[str]]:
    def complete(incomplete: str) -> list[str]:
        return [choice for choice in choices if choice.startswith(incomplete)]

    return complete


def names(*, with_entities: bool) -> Callable[[typer.Context, str], list[str]]:
    """Those of the spec's devices."""

    def complete(context: typer.Context, incomplete: str) -> list[str]:
        from orchestrator.errors import DeployError
        from orchestrator.spec.load import load_cluster

        given = [word for word in context.args if word.endswith((".yaml", ".yml"))]
        try:
            cluster = load_cluster(Path(given[0] if given else context.params.get("spec") or "deploy.yaml"))
        except DeployError:
            return []
        choices = [*cluster.devices, *cluster.entities] if with_entities else list(cluster.devices)
        return words(*choices)(incomplete)

    return complete
