"""The tools that deploy is measured beside."""

import subprocess
import sys
from pathlib import Path

from orchestrator import locations
from orchestrator.storage import short_hash

PEERS = Path(__file__).parent / "peers"


def peers(requirements="requirements.txt"):
    """The bin folder of an environment with the tools that a file in `PEERS` lists."""
    folder = locations.cache("peers", short_hash((PEERS / requirements).read_text()))
    if not (folder / "done").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "-r", PEERS / requirements], check=True)
        (folder / "done").touch()
    return folder / "bin"
