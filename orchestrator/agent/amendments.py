"""Replace a few files of the current release, for a run. This is no deployment, so the history stays as it is."""

from __future__ import annotations

import os

from . import releases
from .records import MANIFEST
from .slot import Refusal
from .transfer import receive, remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import AttachedFile

    from .request import Request


def amend(request: Request, digest: str, attached: list[AttachedFile], removed: list[str]) -> None:
    """Switch to a copy of the current release that has the `attached` files and lacks the `removed`."""
    slot = request.slot
    name = f"{digest}-{os.urandom(3).hex()}"
    folder = slot.path("staged", name)
    manifest = MANIFEST.read(slot.path("current"))
    if not manifest:
        raise Refusal("it has no release. Run `deploy up`.", "not_up")
    replaced = {*removed, *(file["name"] for file in attached)}
    # The other files keep their entries, so that `plan` still sees one that was edited or removed.
    files = {file: entry for file, entry in manifest["files"].items() if file not in replaced}
    remove_tree(slot.path("staged"))  # left by a command that was killed
    os.makedirs(folder)
    try:
        for kept in files:
            os.makedirs(os.path.dirname(os.path.join(folder, kept)), exist_ok=True)
            if os.path.exists(slot.path("current", kept)):
                os.link(slot.path("current", kept), os.path.join(folder, kept))
        for file in attached:
            path = os.path.join(folder, file["name"])
            receive(request, path, file["size"], file["sha256"])
            written = os.stat(path)
            files[file["name"]] = file["sha256"], written.st_size, written.st_mtime_ns
        manifest["files"] = files
        MANIFEST.write(folder, manifest)
    except BaseException:
        remove_tree(folder)
        raise
    with slot.lock(request.pause):
        releases.switch(slot, name)
    releases.prune(slot)
