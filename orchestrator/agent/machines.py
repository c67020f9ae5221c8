"""Machines that share a home see each other's entities on record, but not each other's processes.

So a supervisor holds a lock while it lives, which all of them can see, and it ends once its entity's unit is removed or
replaced. Any of the machines can then stop an entity, and know when it has stopped.
"""

from __future__ import annotations

import errno
import fcntl
import os
import time

from . import processes
from .records import UNIT, read_state
from .slot import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .records import Machine

LOCK_FILE = "supervisor.lock"
LOOK_SECONDS = 1  # how often a supervisor looks at its unit
STOP_SECONDS = 30  # for a supervisor on another machine to notice, and to end its entity


def this_machine() -> Machine:
    machine_id = processes.read("/etc/machine-id").decode(errors="replace").strip()
    return {"name": os.uname().nodename, "id": machine_id, "namespace": processes.NAMESPACE}


def was_started_elsewhere(folder: str) -> bool:
    """A machine may be renamed, and one that boots from the network may get a new id, so both have to differ."""
    starter = read_state(folder).get("machine")
    here = this_machine()
    return starter is not None and starter["name"] != here["name"] and starter["id"] != here["id"]


class Post:
    """A supervisor's hold on its entity."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._path = os.path.join(folder, LOCK_FILE)
        self._token = self._token_on_record()
        self._looked = time.monotonic()
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)  # NFS locks only for a writer
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)

    def is_lost(self) -> bool:
        """Whether the entity was stopped or started again from another machine, or its files were deleted."""
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return False
        self._looked = time.monotonic()
        try:
            token = self._token_on_record()
            return token != self._token and (token is not None or not self._is_unmounted())
        except (OSError, Refusal):
            return False  # a file server's hiccup must not take the entity down

    def _token_on_record(self) -> str | None:
        unit = UNIT.read(self._folder)
        return unit["token"] if unit else None

    def _is_unmounted(self) -> bool:
        """An encrypted home goes out of sight at logout, though its files are still there."""
        try:
            return not os.path.exists(self._path) and os.fstat(self._descriptor).st_nlink > 0
        except OSError as error:
            return error.errno != errno.ESTALE  # which is how NFS says that another machine has deleted it


def supervising_machine(folder: str) -> str | None:
    """The name of the machine on which the entity's supervisor lives, if it does."""
    try:
        with open(os.path.join(folder, LOCK_FILE), "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        machine = read_state(folder).get("machine")
        return machine["name"] if machine else "another machine"
    except OSError:
        pass  # it has none, or one of an earlier release
    return None


def await_supervisors(folders: list[str], pause: Callable[[float], None]) -> None:
    """Wait for those on other machines to end."""
    deadline = time.monotonic() + STOP_SECONDS
    for folder in folders:
        while machine := supervising_machine(folder):
            if time.monotonic() > deadline:
                raise Refusal(
                    f"{os.path.basename(folder)} still runs on {machine}, which shares this home. Check that machine, "
                    f"and try again. If it is gone for good, delete {os.path.join(folder, LOCK_FILE)}.",
                    "not_stopped",
                )
            pause(0.05)
