"""A starter project that runs as it is."""

import os
import re
import secrets
from pathlib import Path

from orchestrator import locations
from orchestrator.errors import UsageError
from orchestrator.storage import write_tree
from orchestrator.templating import render


def write_starter(spec: Path) -> list[Path]:
    """Returns the files written. Nothing is overwritten."""
    folder = spec.parent
    # Clusters of one name and login meet on a device, so the name is made distinctive.
    stem = re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:40].strip("-") or "cluster"
    data = locations.bundled("examples", "digits", "digits.csv").read_bytes()
    files = {spec.name: render("starter.yaml.j2", name=f"{stem}-{secrets.token_hex(2)}"), "digits.csv": data}
    if (folder / "digits.csv").is_file() and (folder / "digits.csv").read_bytes() == data:
        del files["digits.csv"]
    if taken := next((folder / name for name in files if os.path.lexists(folder / name)), None):
        raise UsageError(
            f"{taken} already exists. Move it, or name another folder: `deploy init FOLDER`.", "already_exists"
        )
    write_tree(folder, files)
    return [folder / name for name in files]
