"""The data that runs leave on a device, and the bound on it.

data/ has the sources' pieces and the weights that runs start from, and data_hashes/ a hash of each. cache/data/ has
what was converted from the sources' own files.
"""

from __future__ import annotations

import os
from collections import namedtuple

from .slot import listing, remove_file
from .transfer import receive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from .request import Request
    from .slot import Slot

    class Lacking(TypedDict):
        missing: list[str]
        changed: list[str]  # those of the missing that were there, but not as they were written


READ_BYTES = 4 << 20
BLOCK_BYTES = 4096  # what even the smallest file takes of a disk
DISK_SHARE = 0.1  # of the free space, which is the most that data of earlier runs may take

# Files that are kept or removed together. `used` is when a run last needed them.
Entry = namedtuple("Entry", "used size paths")


def keep_data(request: Request, names: list[str], datasets: list[str], spare_bytes: int) -> Lacking:
    """Check the files that a run `names`, and note that it uses these converted `datasets`.

    Of all other data, the most recently used stays, up to `spare_bytes`.
    """
    slot = request.slot
    # Without its hash, nothing says what a file should hold.
    hashed = set(listing(slot.path("data"))) & set(listing(slot.path("data_hashes")))
    changed = [name for name in sorted(hashed.intersection(names)) if not _is_intact(request, name)]
    kept = hashed - set(changed)
    for folder in ("data_hashes", "data"):
        for name in set(listing(slot.path(folder))) - kept:
            remove_file(slot.path(folder, name))
    spare = [_entry([slot.path("data_hashes", name), slot.path("data", name)]) for name in kept - set(names)]
    for name, paths in _conversions(slot).items():
        if name in datasets:
            os.utime(paths[0])
        else:
            spare.append(_entry(paths))
    _evict(slot, spare, spare_bytes)
    return {"missing": [name for name in names if name not in kept], "changed": changed}


def put_data(request: Request, name: str, digest: str) -> None:
    receive(request, request.slot.path("data", name), request.unread, digest)
    _record_hash(request, name, digest)


def hash_data(request: Request, names: list[str]) -> None:
    """For pieces that have just been cut on this device. Their hashes stay here, as their rows do."""
    for name in names:
        _record_hash(request, name, _hash(request, name))


def _conversions(slot: Slot) -> dict[str, list[str]]:
    """The files of each converted dataset. Their names start with the dataset's."""
    found: dict[str, list[str]] = {}
    for name in listing(slot.path("cache", "data")):
        path = slot.path("cache", "data", name)
        if os.path.isfile(path):
            found.setdefault(name.partition(".")[0], []).append(path)
    return found


def _entry(paths: list[str]) -> Entry:
    states = [os.stat(path) for path in paths]
    used = max(state.st_mtime_ns for state in states)
    return Entry(used, sum(max(state.st_size, BLOCK_BYTES) for state in states), paths)


def _evict(slot: Slot, spare: list[Entry], spare_bytes: int) -> None:
    total = sum(entry.size for entry in spare)
    disk = os.statvfs(slot.home)
    bound = min(spare_bytes, DISK_SHARE * (disk.f_bavail * disk.f_frsize + total))
    for entry in sorted(spare):
        if total <= bound:
            break
        for path in entry.paths:
            remove_file(path)
        total -= entry.size


def _record_hash(request: Request, name: str, digest: str) -> None:
    """With the file's change time, by which a source knows that nothing has touched it since.

    Every run that needs the file writes this anew, which marks it as recently used.
    """
    os.makedirs(request.slot.path("data_hashes"), exist_ok=True)
    changed_at = os.stat(request.slot.path("data", name)).st_ctime_ns
    with open(request.slot.path("data_hashes", name), "w") as file:
        file.write(f"{digest} {changed_at}")


def _is_intact(request: Request, name: str) -> bool:
    try:
        with open(request.slot.path("data_hashes", name), "rb") as file:
            recorded = file.read().partition(b" ")[0]
        digest = _hash(request, name)
    except OSError:  # such as a bad sector
        return False
    if recorded != digest.encode():
        return False
    _record_hash(request, name, digest)
    return True


def _hash(request: Request, name: str) -> str:
    import hashlib

    digest = hashlib.sha256()
    with open(request.slot.path("data", name), "rb") as file:
        for chunk in iter(lambda: file.read(READ_BYTES), b""):
            digest.update(chunk)
            request.tick()
    return digest.hexdigest()
