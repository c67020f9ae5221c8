"""A group's server. The first of a group's servers coordinates, and passes each command on to the others."""

import time
from typing import Any, NoReturn

from torch import Tensor

from orchestrator.formats.topology import Worker
from orchestrator.formats.triggers import Controls
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.strategies.coordinator import Call, Coordinator
from orchestrator.runtime.strategies.shard import Shard


def serve_group(
    phase: Membership, worker: Worker, controls: Controls, order: dict[str, Any], saved: dict[str, Tensor]
) -> NoReturn:
    """Until the phase ends."""
    assert worker.group
    shard, (first, *others) = Shard(phase, worker, saved), worker.group.servers
    phase.send(phase.leader, "ready")
    while worker.name != first:
        fields = phase.take("command").fields
        getattr(shard, fields["command"])(**fields["arguments"])

    def emit(command: str, **arguments: Any) -> None:
        for other in others:
            phase.send(other, "command", command=command, arguments=arguments)
        getattr(shard, command)(**arguments)

    coordinator = Coordinator(worker.group, controls, order, emit)
    while True:
        patience = coordinator.patience(time.monotonic())
        if message := phase.poll("call", seconds=1 if patience is None else max(patience, 0)):
            if message.fields["is_inline"]:
                shard.attached[message.sender] = message.payload
            coordinator.on_call(Call(message.sender, **message.fields), time.monotonic())
        phase.progress.update(rounds=coordinator.rounds, dropped=dict(coordinator.dropped))
        coordinator.settle(time.monotonic())
        phase.progress["rounds"] = coordinator.rounds
