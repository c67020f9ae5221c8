"""What `deploy run` needs of a device: data for its sources, and a line to the API server."""

from __future__ import annotations

import os

from .slot import Refusal, listing
from .status import ask
from .transfer import receive

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .serve import Request

CALL_SECONDS = 10


def keep_data(request: Request, names: list[str]) -> list[str]:
    """Drop the pieces that are not named, and return the named ones that are missing."""
    present = set(listing(request.slot.path("data")))
    for stale in present - set(names):
        os.unlink(request.slot.path("data", stale))
    return [name for name in names if name not in present]


def put_data(request: Request, name: str, digest: str) -> None:
    receive(request, request.slot.path("data", name), request.unread, digest)


def call(request: Request, entity: str, question: dict[str, Any]) -> Any:
    try:
        return ask(request.slot.path("entities", entity), question, CALL_SECONDS)
    except OSError as error:
        raise Refusal(f"{entity} does not answer ({error.strerror or error}). See `deploy logs -e {entity}`.") from None
