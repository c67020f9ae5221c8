"""The lock that a command holds on a device while it changes the cluster. It ends with the process that took it."""

from __future__ import annotations

import fcntl
import os
import time

from .request import set_lease

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .request import Request

ENDING = "a command that is ending"  # Its agent has lost the operator, and is clearing up.


class NamedLock:
    """A file that says who holds it, and is there only while someone does, or was killed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor = -1

    def take(self, holder: str, seconds: float, pause: Callable[[float], None]) -> str | None:
        """Returns who has it, if the wait was in vain."""
        start = time.monotonic()
        while (other := self._try(holder)) is not None:
            if time.monotonic() - start >= seconds:
                return other or ENDING
            pause(0.02)
        return None

    def disown(self) -> None:
        os.ftruncate(self._descriptor, 0)

    def release(self) -> None:
        if self._is_at_path():
            os.unlink(self._path)
        os.close(self._descriptor)

    def _try(self, holder: str) -> str | None:
        os.makedirs(os.path.dirname(self._path), 0o700, exist_ok=True)
        self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            with open(self._descriptor, errors="replace") as file:
                return file.read(500)
        if not self._is_at_path():  # its last holder removed it meanwhile
            os.close(self._descriptor)
            return self._try(holder)
        try:
            self.disown()
            os.write(self._descriptor, holder.encode())
        except OSError:
            pass  # a full disk must not stop `down`
        return None

    def _is_at_path(self) -> bool:
        return os.fstat(self._descriptor).st_nlink > 0 and os.path.exists(self._path)


held: list[NamedLock] = []


def take(request: Request, holder: str, seconds: float, lease_seconds: int) -> str | None:
    slot = request.slot
    lock = NamedLock(os.path.join(slot.home, "locks", f"{slot.realm}+{slot.cluster}+{slot.device}"))
    other = lock.take(holder, seconds, request.pause)
    if not other:
        held.append(lock)
        set_lease(lease_seconds)
    return other


def disown() -> None:
    """The next command then waits for the locks, instead of being refused."""
    for lock in held:
        lock.disown()


def release(request: Request | None = None) -> None:
    while held:
        held.pop().release()
    set_lease(0)
