"""Remove a stopped cluster's files."""

from __future__ import annotations

import os

from .environments import remove_unused
from .slot import listing
from .transfer import remove_tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .request import Request


def purge(request: Request) -> bool:
    """Returns whether there was anything. Environments go too, unless another cluster or device uses them."""
    slot = request.slot
    if not os.path.isdir(slot.root):
        return False
    remove_tree(slot.root)
    names = {name.partition(".")[0] for name in listing(slot.environment(""))}
    remove_unused(request, [name for name in names if len(name) == 16 and not name.strip("0123456789abcdef")])
    for folder in (os.path.dirname(slot.root), os.path.join(slot.home, slot.realm), slot.environment("")):
        try:  # noqa: SIM105
            os.rmdir(folder)
        except OSError:
            pass  # something else is in it
    return True
