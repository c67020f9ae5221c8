"""A release is a folder of files that never changes. `current` links to one, and switches in a single step."""

from __future__ import annotations

import os
import time

from .slot import Refusal, listing, read_record, write_record
from .status import MANIFEST
from .transfer import receive, remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .serve import Request
    from .slot import Slot

ABANDONED_SECONDS = 6 * 3600


def stage(request: Request, digest: str, files: list[dict[str, Any]], authority: str, environments: list[str]) -> str:
    """Build a release beside the current one. A file with a `size` is attached; the others are unchanged."""
    name = f"{digest}-{os.urandom(3).hex()}"
    folder, recorded = request.slot.path("staged", name), {}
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
        record = {"files": recorded, "authority": authority, "environments": environments}
        write_record(os.path.join(folder, MANIFEST), record)
    except BaseException:
        remove_tree(folder)
        raise
    return name


def switch(slot: Slot, name: str) -> None:
    if not os.path.exists(slot.path("staged", name, MANIFEST)):
        raise Refusal("another command removed the new release. Run `deploy up` again.")
    os.makedirs(slot.path("releases"), exist_ok=True)
    os.rename(slot.path("staged", name), slot.path("releases", name))
    draft = slot.path(f"current.{os.getpid()}")
    os.symlink(os.path.join("releases", name), draft)
    if os.path.islink(slot.path("current")):
        os.symlink(os.readlink(slot.path("current")), draft + ".previous")
        os.replace(draft + ".previous", slot.path("previous"))
    os.replace(draft, slot.path("current"))


def prune(slot: Slot) -> None:
    """Keep the current and previous releases, those that entities still run from, and any still being staged."""
    kept = {os.path.basename(os.path.realpath(slot.path(link))) for link in ("current", "previous")}
    kept |= {read_record(slot.path("entities", name, "unit.json")).get("release", "") for name in slot.entity_names()}
    for name in set(listing(slot.path("releases"))) - kept:
        remove_tree(slot.path("releases", name))
    for name in listing(slot.path("staged")):
        if time.time() - os.path.getmtime(slot.path("staged", name)) > ABANDONED_SECONDS:
            remove_tree(slot.path("staged", name))
