"""What systemd runs, with no operator connected."""

from __future__ import annotations

import os

from . import deployments, lifecycle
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
    deployments.revert(request)  # the power may have failed in the middle of an `up`
    lifecycle.revive(request)
