"""A release is a folder of files that never changes. `current` links to one, and switches in a single step."""

from __future__ import annotations

import os

from .slot import HISTORY, Refusal, listing, read_record, write_record
from .status import MANIFEST, manifest
from .transfer import receive, remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .request import Request
    from .slot import Slot


def stage(
    request: Request,
    digest: str,
    files: list[dict[str, Any]],
    authority: str | None,
    expires: float | None,
    environments: list[str],
) -> str:
    """Build a release beside the current one. A file with a `size` is attached; the others are unchanged."""
    name = f"{digest}-{os.urandom(3).hex()}"
    folder, recorded = request.slot.path("staged", name), {}
    remove_tree(request.slot.path("staged"))  # left by a command that was killed
    os.makedirs(folder)
    try:
        for file in files:
            path = os.path.join(folder, file["name"])
            if file["size"] is None:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.link(request.slot.path("current", file["name"]), path)
            else:
                receive(request, path, file["size"], file["sha256"])
                os.chmod(path, 0o700 if file["executable"] else 0o600)
            written = os.stat(path)
            recorded[file["name"]] = file["version"], written.st_size, written.st_mtime_ns
        write_record(
            os.path.join(folder, MANIFEST),
            {"files": recorded, "authority": authority, "expires": expires, "environments": environments},
        )
    except BaseException:
        remove_tree(folder)
        raise
    return name


def current(slot: Slot) -> str | None:
    return os.path.basename(os.readlink(slot.path("current"))) if os.path.islink(slot.path("current")) else None


def switch(slot: Slot, name: str | None) -> None:
    if name is None:
        if current(slot):
            os.unlink(slot.path("current"))
        return
    os.makedirs(slot.path("releases"), exist_ok=True)
    if os.path.exists(slot.path("staged", name, MANIFEST)):
        os.rename(slot.path("staged", name), slot.path("releases", name))
    if not os.path.exists(slot.path("releases", name, MANIFEST)):
        raise Refusal(f"the release {name} is gone from the device. Run `deploy up` again.", "out_of_date")
    if name != current(slot):
        draft = slot.path(f"current.{os.urandom(4).hex()}")
        os.symlink(os.path.join("releases", name), draft)
        os.replace(draft, slot.path("current"))


def used_by(deployment: dict[str, Any]) -> set[str | None]:
    return {deployment["release"], *(unit["release"] for unit in deployment["units"].values())}


def prune(slot: Slot, also_kept: dict[str, Any] | None = None) -> list[str]:
    """Keep what runs, and what a rollback needs. Returns the environments of the releases that went."""
    kept = {current(slot)}
    kept |= {read_record(slot.path("entities", name, "unit.json")).get("release") for name in slot.entity_names()}
    for deployment in filter(None, (read_record(slot.path(HISTORY)).get("previous"), also_kept)):
        kept |= used_by(deployment)
    freed = set()
    for name in (each for each in listing(slot.path("releases")) if each not in kept):
        freed.update(manifest(slot.path("releases", name)).get("environments", ()))
        remove_tree(slot.path("releases", name))
    return sorted(freed)
