"""A group's server. The first of a group's servers coordinates, and passes each command on to the others."""

import time
from typing import Any, NoReturn

from torch import Tensor

from orchestrator.domain.topology import Worker
from orchestrator.protocol.orders import TeamOrder
from orchestrator.runtime.aggregation.coordinator import Call, Coordinator
from orchestrator.runtime.aggregation.shard import Shard
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.optimizer_state import read_from_device


def serve_group(phase: Membership, worker: Worker, order: TeamOrder, saved: dict[str, Tensor]) -> NoReturn:
    """Until the phase ends."""
    assert worker.group
    if order.saved and (file := order.saved.get("optimizer_file")):
        saved = read_from_device(file, phase)
    shard, (first, *others) = Shard(phase, worker, saved, order.is_paced), worker.group.servers
    untyped.send(phase, phase.leader, "ready")
    while worker.name != first:
        fields = untyped.take(phase, "command").fields
        getattr(shard, fields["command"])(**fields["arguments"])

    def emit(command: str, **arguments: Any) -> None:
        for other in others:
            untyped.send(phase, other, "command", command=command, arguments=arguments)
        getattr(shard, command)(**arguments)

    coordinator = Coordinator(worker.group, order, emit)
    while True:
        patience = coordinator.patience(time.monotonic())
        if message := untyped.poll(phase, "call", seconds=1 if patience is None else max(patience, 0)):
            call = Call(message.sender, **message.fields)
            if call.is_inline:
                shard.attached[message.sender] = message.payload
            coordinator.on_call(call, time.monotonic())
        phase.status.untyped.update(rounds=coordinator.rounds, dropped=dict(coordinator.dropped))
        coordinator.settle(time.monotonic())
        phase.status.untyped["rounds"] = coordinator.rounds
