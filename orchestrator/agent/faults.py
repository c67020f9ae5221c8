"""Faults staged on purpose, on an entity of ours."""

from __future__ import annotations

import signal

from . import processes
from .records import read_state
from .slot import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .request import Request


def strike(request: Request, entity: str, action: str) -> None:
    """The supervisor is left alone, so a killed entity comes back as it would after a real crash."""
    process = read_state(request.slot.entity(entity)).get("process")
    if action != "restore" and not processes.is_alive(process):
        raise Refusal(f"{entity} has no process at the moment. `deploy status` shows its state.", "not_ready")
    number = {"kill": signal.SIGKILL, "freeze": signal.SIGSTOP, "restore": signal.SIGCONT}[action]
    if process:
        family = processes.family([process], tokens=[])
        # The parent comes first, or it would see its child die and count that as a restart of its own.
        for member in sorted(family, key=lambda each: each[0] != process[0]):
            processes.send(member, number)
