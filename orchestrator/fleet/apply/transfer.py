"""Send files with a request, reporting progress."""

from orchestrator.compiler.output.files import File
from orchestrator.events import Events
from orchestrator.fleet.connection import AgentCall, Connection, P, R


def send(
    connection: Connection,
    events: Events,
    label: str,
    function: AgentCall[P, R],
    attached: list[File],
    /,
    *arguments: P.args,
    **named: P.kwargs,
) -> R:
    total = sum(file.size for file in attached)
    done = 0

    def advance(size: int) -> None:
        nonlocal done
        done += size
        events.transferred(f"{connection.device}: {label}", done, total)

    return connection.upload(attached, advance, function, *arguments, **named)
