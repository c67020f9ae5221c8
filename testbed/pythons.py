"""The other Pythons that .ci/pythons installs."""

import shutil
from pathlib import Path

FOLDER = Path("/var/lib/deploy-ci")
OLDEST_FOR_AGENT, OLDEST_FOR_RUNTIME, OLDEST_FOR_OPERATOR, NEWEST = "3.8", "3.10", "3.11", "3.15"


def conda(version):
    return FOLDER / f"python-{version}/bin/python3"


def emulated(architecture):
    """arm64 or armhf."""
    return FOLDER / f"root-{architecture}/usr/bin/python"


def why_unavailable():
    if not (conda(NEWEST).exists() and emulated("armhf").exists() and shutil.which("qemu-x86_64-static")):
        return "this needs the Pythons that .ci/pythons installs"
    return None
