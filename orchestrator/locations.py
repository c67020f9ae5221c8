"""Where things live on the operator's machine."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent


def bundled(*parts: str) -> Path:
    """A file from playbooks/, templates/, docker/ or examples/: inside the wheel, or at the top of a checkout."""
    inside = PACKAGE / "bundled"
    return (inside if inside.is_dir() else PACKAGE.parent).joinpath(*parts)


def cache(*parts: str) -> Path:
    """Things that can be made again: wheels and converted data."""
    return Path(os.environ.get("DEPLOY_CACHE") or Path.home() / ".cache/deploy").joinpath(*parts)


def home(*parts: str) -> Path:
    """Things that cannot be made again: accepted host keys, and what `--on local` runs.

    Devices use the same folder.
    """
    return Path(os.environ.get("DEPLOY_HOME") or Path.home() / ".local/state/deploy").joinpath(*parts)
