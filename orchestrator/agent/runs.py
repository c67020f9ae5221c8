"""What `deploy run` needs of a device: data for its sources, and a line to the API server."""

from __future__ import annotations

import os

from .slot import Refusal, listing
from .status import ask
from .transfer import receive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .request import Request

CALL_SECONDS = 10
READ_BYTES = 4 << 20


def keep_data(request: Request, names: list[str]) -> dict[str, list[str]]:
    """Keep only the named pieces that are as they were written.

    Returns those that are `missing` now, and those among them that had `changed`.
    """
    slot = request.slot
    # Without its hash, nothing says what a piece should hold.
    present = set(names) & set(listing(slot.path("data"))) & set(listing(slot.path("data_hashes")))
    changed = [name for name in sorted(present) if not _is_intact(request, name)]
    kept = present - set(changed)
    for folder in ("data_hashes", "data"):
        for stale in set(listing(slot.path(folder))) - kept:
            os.unlink(slot.path(folder, stale))
    return {"missing": [name for name in names if name not in kept], "changed": changed}


def put_data(request: Request, name: str, digest: str) -> None:
    receive(request, request.slot.path("data", name), request.unread, digest)
    _record_hash(request, name, digest)


def hash_data(request: Request, names: list[str]) -> None:
    """For pieces that have just been cut on this device. Their hashes stay here, as their rows do."""
    for name in names:
        _record_hash(request, name, _hash(request, name))


def _record_hash(request: Request, name: str, digest: str) -> None:
    """With the piece's change time, by which a source knows that nothing has touched it since."""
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


def call(request: Request, entity: str, question: dict[str, Any]) -> Any:
    try:
        return ask(request.slot.path("entities", entity), question, CALL_SECONDS)
    except OSError as error:
        raise Refusal(
            f"{entity} does not answer ({error.strerror or error}). See `deploy logs -e {entity}`.", "not_ready"
        ) from None
