"""Every file that deploy stores says which format it has, so that an older deploy never misreads it."""

from pathlib import Path

from orchestrator.errors import DeployError


def require_known_format(path: Path, found: int, newest: int, error: type[DeployError] = DeployError) -> None:
    if found > newest:
        raise error(f"{path} was written by a newer deploy. Upgrade deploy.", "newer_format")
