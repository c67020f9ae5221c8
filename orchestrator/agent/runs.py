"""The operator's line to an entity's control socket."""

from __future__ import annotations

from .slot import Refusal
from .status import ask

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .request import Request

CALL_SECONDS = 10


def call(request: Request, entity: str, question: dict[str, object]) -> object:
    try:
        return ask(request.slot.path("entities", entity), question, CALL_SECONDS)
    except OSError as error:
        cause = error.strerror or error
        raise Refusal(f"{entity} does not answer ({cause}). See `deploy logs -e {entity}`.", "not_ready") from None
