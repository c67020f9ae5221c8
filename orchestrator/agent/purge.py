"""Remove a stopped cluster's files."""

from __future__ import annotations

import glob
import os

from .slot import listing, take_lock
from .status import MANIFEST, manifest
from .transfer import remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .serve import Request


def purge(request: Request) -> bool:
    """Returns whether there was anything. Environments go too, unless another cluster or device uses them."""
    slot = request.slot
    if not os.path.isdir(slot.root):
        return False
    remove_tree(slot.root)
    # Devices that share a disk purge at the same moment; whichever comes last sees that nothing is in use.
    with take_lock(os.path.join(slot.home, "purge.lock"), 600, request.pause):
        manifests = glob.glob(os.path.join(glob.escape(slot.home), "*", "*", "*", "*", "*", MANIFEST))
        used = {name for path in manifests for name in manifest(os.path.dirname(path)).get("environments", ())}
        for name in listing(slot.environment("")):
            if name.partition(".")[0] not in used:
                _remove(request, slot.environment(name))
        for folder in (os.path.dirname(slot.root), os.path.join(slot.home, slot.realm), slot.environment("")):
            if os.path.isdir(folder) and not listing(folder):
                os.rmdir(folder)
    return True


def _remove(request: Request, path: str) -> None:
    if not os.path.isdir(path):
        os.unlink(path)
        return
    os.rename(path, path + ".removed")  # so that a half-removed environment is never taken for a whole one
    for folder, _, files in os.walk(path + ".removed"):
        for file in files:
            os.unlink(os.path.join(folder, file))
        request.tick()
    remove_tree(path + ".removed")
