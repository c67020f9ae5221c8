"""deploy's own files on a device that can hold a secret or a key. They are not fetched into a project."""

from __future__ import annotations

import posixpath
import re
from typing import TYPE_CHECKING

from orchestrator.agent.records import HISTORY, LAST_STEP, UNDO, UNIT
from orchestrator.protocol.filenames import KEY_FILE

if TYPE_CHECKING:
    from orchestrator.agent.downloads import Listing

# They are known by their place in a slot, since a device may have several homes.
_SLOT = r".*/(clusters|local)/[^/]+/[^/]+/"
_IN_SLOT = [
    *(re.escape(record.name) for record in (HISTORY, LAST_STEP, UNDO)),
    rf"entities/[^/]+/{re.escape(UNIT.name)}",
    rf"(current|releases/[^/]+|staged/[^/]+)/{re.escape(KEY_FILE)}",
]
_OPEN_TO_OTHERS = 0o077


def leave_out_secrets(listing: Listing) -> None:
    own = re.compile(f"{_SLOT}({'|'.join(_IN_SLOT)})")
    for file in listing["files"]:
        if not file["mode"] & _OPEN_TO_OTHERS and own.fullmatch(posixpath.join(listing["base"], file["name"])):
            listing["skipped"][file["name"]] = "deploy keeps secrets or a key in it. Read it there with `deploy ssh`"
    listing["files"] = [file for file in listing["files"] if file["name"] not in listing["skipped"]]
