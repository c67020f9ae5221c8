"""A slot is the folder that one device has for one cluster.

<home>/environments/<hash>/                  unpacked wheels, shared between clusters
<home>/locks/                                one for each slot that a command is changing
<home>/<realm>/<cluster>/<device>/
    staged/<name>/  releases/<name>/  current -> releases/<name>
    entities/<name>/  unit.json, state.json, supervisor.lock, log
    data/<name>  data_hashes/<name>  history.json  undo.json
"""

from __future__ import annotations

import fcntl
import json
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import IO

    from orchestrator.errors import Code

FORMAT = 1
_HOME = os.path.abspath(os.environ.get("DEPLOY_HOME") or os.path.expanduser("~/.local/state/deploy"))


class Refusal(Exception):
    """It reaches the operator as a DeployError with this message and code."""

    def __init__(self, message: str, code: Code) -> None:
        super().__init__(message)
        self.code = code


class Slot:
    def __init__(self, realm: str, cluster: str, device: str) -> None:
        self.home = _HOME
        self.realm = realm
        self.cluster = cluster
        self.device = device
        self.root = os.path.join(self.home, realm, cluster, device)

    def path(self, *parts: str) -> str:
        return os.path.join(self.root, *parts)

    def entity(self, name: str) -> str:
        return os.path.join(self.root, "entities", name)

    def environment(self, name: str) -> str:
        return os.path.join(self.home, "environments", name)

    def entity_names(self) -> list[str]:
        return listing(self.path("entities"))

    def sibling(self, device: str) -> Slot:
        return Slot(self.realm, self.cluster, device)

    def lock(self, pause: Callable[[float], None]) -> IO[str]:
        return take_lock(self.path("lock"), 60, pause)


def listing(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError, ProcessLookupError):
        return []


def take_lock(path: str, seconds: float, pause: Callable[[float], None]) -> IO[str]:
    """Held until the returned file is closed or this process ends."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    file = open(path, "a")  # noqa: SIM115
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        except BlockingIOError:
            pause(0.05)
    raise Refusal(
        f"another deploy command has held {path} for {seconds:.0f} s. Let it finish, then try again.", "locked"
    )


def remove_file(path: str) -> None:
    if os.path.lexists(path):
        os.unlink(path)


def write_record(path: str, record: Mapping[str, object]) -> None:
    with open(path + ".new", "w") as file:
        json.dump({**record, "format": FORMAT}, file)
    os.replace(path + ".new", path)
