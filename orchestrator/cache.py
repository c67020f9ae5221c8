"""Keep the folders of `$DEPLOY_CACHE` within a bound, on the operator's machine and on sources' devices.

An entry is the files that are used and removed together. Each has a lock file, whose time says when it was last used.
Whoever uses an entry holds a shared lock on that file, and pruning needs an exclusive one. The system drops a lock when
its process ends, so a killed command leaves nothing held.
"""

import contextlib
import fcntl
import math
import os
import re
import shutil
import time
import weakref
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import locations
from orchestrator.errors import DeployError, UsageError

BOUND_VARIABLE = "DEPLOY_CACHE_GB"
DEFAULT_GB = 10
DRAFT_SECONDS = 24 * 3600  # A draft that has not changed for so long was left by a killed command.
_DRAFT = re.compile(r"tmp\w{8}|\..+\.[0-9a-f]{8}")  # as `tempfile` and `storage.draft_of` name them
_LOCKS = ".locks"
_PRUNING_LOCK = ".pruning"
_LOCK_SECONDS = 60
_LEAST_FILE_BYTES = 4096  # Even an empty file costs something, so a heap of them is bounded too.


def bound_bytes() -> float:
    """For each folder."""
    text = os.environ.get(BOUND_VARIABLE) or str(DEFAULT_GB)
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if math.isnan(gigabytes) or gigabytes < 0:
        raise UsageError(f"{BOUND_VARIABLE} is '{text}'. Set it to a number of gigabytes, such as 10 or 0.5.")
    return gigabytes * 1e9


class Lease:
    """No process prunes an entry while any of them refers to a lease on it."""

    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = descriptor
        if descriptor is not None:
            weakref.finalize(self, os.close, descriptor)

    def __enter__(self) -> None:
        """A `with` block refers to it until its end."""

    def __exit__(self, *failure: object) -> None:
        pass

    def renew(self) -> bool:
        """Notes a use. Returns False if it holds no lock, as when the cache was deleted by hand."""
        if self._descriptor is None or not os.fstat(self._descriptor).st_nlink:
            return False
        os.utime(self._descriptor)
        return True

    def keep_for(self, owner: object) -> None:
        """Have it last at least as long as `owner`, which need not refer to it."""
        weakref.finalize(owner, lambda lease: None, self)


@dataclass
class _Entry:
    name: str
    files: list[Path] = field(default_factory=list)
    size: int = 0
    last_used: float = 0


class CacheFolder:
    def __init__(self, name: str, entry_pattern: str) -> None:
        """The pattern matches the name of each of our files, and its first group names the file's entry."""
        self._name = name
        self._entry_pattern = re.compile(entry_pattern)
        self._leases: weakref.WeakValueDictionary[Path, Lease] = weakref.WeakValueDictionary()

    @property
    def path(self) -> Path:
        return locations.cache(self._name)

    def lease(self, entry: str) -> Lease:
        """Take it before looking whether the entry is there, and keep it for as long as its files are needed."""
        bound_bytes()  # A bad setting is refused before any work is done.
        lease = self.held_lease(entry)
        if lease and lease.renew():
            return lease
        lock = self.path / _LOCKS / entry
        try:
            self.path.mkdir(parents=True, exist_ok=True, mode=0o700)
            lock.parent.mkdir(exist_ok=True)
            descriptor = _lock(lock, fcntl.LOCK_SH, _LOCK_SECONDS)
        except OSError:
            return Lease(None)  # A cache that is read-only, or has no locks, can be read and is never pruned.
        if descriptor is None:
            cause = f"another command has been pruning {self.path} for {_LOCK_SECONDS} s"
            raise DeployError(f"{cause}. Let it go on if it is suspended, or end it.", "locked")
        lease = self._leases[lock] = Lease(descriptor)
        lease.renew()
        return lease

    def held_lease(self, entry: str) -> Lease | None:
        """The one that this process has now."""
        return self._leases.get(self.path / _LOCKS / entry)

    def prune(self) -> None:
        """Remove the least recently used entries until the rest fit, or all the rest are leased."""
        bound = bound_bytes()
        # One command prunes at a time, or each would also make room for what the other is removing.
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            descriptor = _lock(self.path / _PRUNING_LOCK, fcntl.LOCK_EX, _LOCK_SECONDS)
            if descriptor is None:
                return
            stack.callback(os.close, descriptor)
            self._remove_old_drafts()
            entries = self._entries()
            total = sum(entry.size for entry in entries)
            for entry in sorted(entries, key=lambda entry: entry.last_used):
                if total <= bound:
                    return
                if self._remove_unless_leased(entry):
                    total -= entry.size

    def _entries(self) -> list[_Entry]:
        entries: dict[str, _Entry] = {}

        def add(name: str, path: Path) -> None:
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                entry = entries.setdefault(name, _Entry(name))
                entry.files.append(path)
                entry.size += max(status.st_size, _LEAST_FILE_BYTES)
                entry.last_used = max(entry.last_used, status.st_mtime)

        for path in self.path.iterdir():
            if match := self._entry_pattern.fullmatch(path.name):
                add(match[1], path)
        for lock in (self.path / _LOCKS).iterdir():
            add(lock.name, lock)
        return list(entries.values())

    def _remove_unless_leased(self, entry: _Entry) -> bool:
        lock = self.path / _LOCKS / entry.name
        try:
            descriptor = _lock(lock, fcntl.LOCK_EX, seconds=0)
        except OSError:
            return False
        if descriptor is None:
            return False
        try:
            # The lock file goes last, since a new lease can be taken as soon as it is gone.
            for path in entry.files:
                if path != lock:
                    path.unlink(missing_ok=True)
            lock.unlink()
        except OSError:
            return False  # Another user's files, for one, stay.
        finally:
            os.close(descriptor)
        return True

    def _remove_old_drafts(self) -> None:
        for path in self.path.iterdir():
            if not _DRAFT.fullmatch(path.name):
                continue
            with contextlib.suppress(OSError):  # Its command may be finishing it just now.
                last_change = max(each.stat().st_mtime for each in (path, *path.rglob("*")))
                if time.time() - last_change < DRAFT_SECONDS:
                    continue
                if path.is_dir():
                    shutil.rmtree(path)
                else:
                    path.unlink()


def _lock(path: Path, mode: int, seconds: float) -> int | None:
    """Returns the descriptor that holds the lock, or None if it was not to be had in that time."""
    deadline = time.monotonic() + seconds
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
            if os.fstat(descriptor).st_nlink:  # A lock on a file that was pruned meanwhile would guard nothing.
                return descriptor
        except BlockingIOError:
            pass
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.005)


CONVERTED_DATA = CacheFolder("data", r"([0-9a-f]{16})\..+")
WHEELS = CacheFolder("wheels", r"([^.].*\.whl)")
