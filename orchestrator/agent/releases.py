"""A release is a folder of files that never changes. `current` links to one, and switches in a single step."""

from __future__ import annotations

import os

from .records import HISTORY, MANIFEST, UNIT
from .slot import Refusal, listing
from .transfer import receive, remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import Deployment, ReleaseFile

    from .records import Manifest
    from .request import Request
    from .slot import Slot


def stage(
    request: Request,
    digest: str,
    files: list[ReleaseFile],
    authority: str | None,
    expires: float | None,
    environments: list[str],
) -> str:
    """Build a release beside the current one, and return its name."""
    name = f"{digest}-{os.urandom(3).hex()}"
    folder = request.slot.path("staged", name)
    manifest: Manifest = {"files": {}, "authority": authority, "expires": expires, "environments": environments}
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
            manifest["files"][file["name"]] = file["version"], written.st_size, written.st_mtime_ns
        MANIFEST.write(folder, manifest)
    except BaseException:
        remove_tree(folder)
        raise
    return name


def current(slot: Slot) -> str | None:
    link = slot.path("current")
    return os.path.basename(os.readlink(link)) if os.path.islink(link) else None


def switch(slot: Slot, name: str | None) -> None:
    if name is None:
        if current(slot):
            os.unlink(slot.path("current"))
        return
    os.makedirs(slot.path("releases"), exist_ok=True)
    if os.path.exists(slot.path("staged", name, MANIFEST.name)):
        os.rename(slot.path("staged", name), slot.path("releases", name))
    if not os.path.exists(slot.path("releases", name, MANIFEST.name)):
        raise Refusal(f"the release {name} is gone from the device. Run `deploy up` again.", "out_of_date")
    if name != current(slot):
        draft = slot.path(f"current.{os.urandom(4).hex()}")
        os.symlink(os.path.join("releases", name), draft)
        os.replace(draft, slot.path("current"))


def damaged_files(folder: str) -> list[str]:
    """The files of the release in `folder` that are not as they were pushed."""
    manifest = MANIFEST.read(folder)
    if manifest is None:
        return []
    damaged = []
    for name, (_, size, modified) in manifest["files"].items():
        try:
            now = os.stat(os.path.join(folder, name))
        except OSError:
            now = None
        if now is None or (now.st_size, now.st_mtime_ns) != (size, modified):
            damaged.append(name)
    return damaged


def environments_of(folder: str) -> list[str]:
    manifest = MANIFEST.read(folder)
    return manifest["environments"] if manifest else []


def previous_deployment(slot: Slot) -> Deployment | None:
    history = HISTORY.read(slot.root)
    return history.get("previous") if history else None


def used_by(deployment: Deployment) -> set[str]:
    """An entity that a change left running still uses the release that it started from."""
    names = {deployment["release"], *(unit["release"] for unit in deployment["units"].values())}
    return {name for name in names if name}


def prune(slot: Slot, also_kept: Deployment | None = None) -> list[str]:
    """Keep what runs, and what a rollback needs. Returns the environments of the releases that went."""
    kept = {current(slot)}
    for entity in slot.entity_names():
        if unit := UNIT.read(slot.entity(entity)):
            kept.add(unit["release"])
    for deployment in (previous_deployment(slot), also_kept):
        if deployment:
            kept.update(used_by(deployment))
    freed: set[str] = set()
    for name in listing(slot.path("releases")):
        if name not in kept:
            freed.update(environments_of(slot.path("releases", name)))
            remove_tree(slot.path("releases", name))
    return sorted(freed)
