"""What systemd runs, with no operator connected."""

from __future__ import annotations

import os

from . import deployments, lifecycle, locks
from .records import UNDO
from .request import Request
from .slot import Slot


def main(place: list[str], names: list[str]) -> None:
    """Launch the named entities. With no names, as at boot, bring back all that ran before."""
    os.umask(0o077)
    slot = Slot(*place)
    if names:
        lifecycle.launch(slot, names)
        return
    request = Request(slot, is_heard=False)
    if UNDO.read(slot.root) and not _is_being_changed(request):
        deployments.revert(request)  # the power failed in the middle of an `up`
    lifecycle.revive(request)


def _is_being_changed(request: Request) -> bool:
    """An `up` may be under way on another host that shares this home."""
    holder = locks.take(request, "a restart at boot", seconds=0, lease_seconds=0)
    locks.release()
    return holder is not None
