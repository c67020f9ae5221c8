"""Send files with a request, reporting progress."""

from typing import Any

from orchestrator.compiler.files import File
from orchestrator.events import Events
from orchestrator.fleet.connection import Connection


def send(
    connection: Connection, events: Events, label: str, operation: str, attached: list[File], **arguments: Any
) -> Any:
    total, done = sum(file.size for file in attached), 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        events.transferred(f"{connection.device}: {label}", done, total)

    return connection.request(operation, attached, advance, **arguments)
