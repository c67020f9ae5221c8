"""The data that runs leave on a device, and the bound on it.

data/ has the sources' pieces and the weights that runs start from, and data_hashes/ a hash of each. What is converted
from a source's own file is bounded by the program that converts it.
"""

from __future__ import annotations

import os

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


def keep_data(request: Request, names: list[str], spare_bytes: int) -> Lacking:
    """Check the files that a run `names`. Of the others, the most recently used stay, up to `spare_bytes`."""
    slot = request.slot
    # Without its hash, nothing says what a file should hold.
    hashed = set(listing(slot.path("data"))) & set(listing(slot.path("data_hashes")))
    changed = [name for name in sorted(hashed.intersection(names)) if not _is_intact(request, name)]
    kept = hashed - set(changed)
    for folder in ("data_hashes", "data"):
        for name in set(listing(slot.path(folder))) - kept:
            remove_file(slot.path(folder, name))
    _evict(slot, kept.difference(names), spare_bytes)
    return {"missing": [name for name in names if name not in kept], "changed": changed}


def put_data(request: Request, name: str, digest: str) -> None:
    receive(request, request.slot.path("data", name), request.unread, digest)
    _record_hash(request, name, digest)


def hash_data(request: Request, names: list[str]) -> None:
    """For pieces that have just been cut on this device. Their hashes stay here, as their rows do."""
    for name in names:
        _record_hash(request, name, _hash(request, name))


def _evict(slot: Slot, spare: set[str], spare_bytes: int) -> None:
    sizes = {name: max(os.path.getsize(slot.path("data", name)), BLOCK_BYTES) for name in spare}
    total = sum(sizes.values())
    disk = os.statvfs(slot.home)
    bound = min(spare_bytes, DISK_SHARE * (disk.f_bavail * disk.f_frsize + total))
    for name in sorted(spare, key=lambda name: os.stat(slot.path("data_hashes", name)).st_mtime_ns):
        if total <= bound:
            break
        remove_file(slot.path("data_hashes", name))
        remove_file(slot.path("data", name))
        total -= sizes[name]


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
