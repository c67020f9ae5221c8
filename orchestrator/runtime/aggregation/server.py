"""A group's server. The first of a group's servers coordinates, and passes each command on to the others."""

import importlib
import time
from collections.abc import Callable
from typing import NoReturn

from orchestrator.domain.topology import Group
from orchestrator.protocol import aggregation, reports
from orchestrator.protocol.message import Received
from orchestrator.protocol.orders import ServerOrder, TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.aggregation.combiner import Combiner
from orchestrator.runtime.aggregation.combining_shard import CombiningShard
from orchestrator.runtime.aggregation.coordinator import Coordinator, Shards
from orchestrator.runtime.aggregation.memory_limit import WithinMemory
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.runtime.aggregation.shard import Shard
from orchestrator.runtime.aggregation.upload_gate import UploadGate
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.privacy.guard import Guard
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.optimizer_state import read_from_device

# Each strategy's server.py has a `coordinator` and an `aggregator` of these types.
CoordinatorFactory = Callable[[Group, TeamOrder, ServerState, Shards], Coordinator]
AggregatorFactory = Callable[[ServerOrder], Aggregator]

IDLE_SECONDS = 1.0
GATE_SECONDS = 0.05  # between two looks at the gate while uploads wait


def serve_group(conversation: Membership, order: ServerOrder, saved_tensors: Tensors) -> NoReturn:
    """Until the phase ends."""
    group, saved = order.worker.group, order.saved or ServerState()
    assert group
    strategy = importlib.import_module(f"orchestrator.strategies.{group.strategy}.server")
    make_aggregator: AggregatorFactory = strategy.aggregator
    make_coordinator: CoordinatorFactory = strategy.coordinator
    if saved.optimizer_file:
        saved_tensors = read_from_device(saved.optimizer_file, conversation)
    combiner = _combiner(conversation, order)
    if combiner:
        shard: Shard = CombiningShard(conversation, order, saved_tensors, make_aggregator(order), combiner)
    else:
        shard = Shard(conversation, order, saved_tensors, make_aggregator(order))
    conversation.send(conversation.leader, reports.Ready())
    while order.worker.name != group.servers[0]:
        shard.obey(conversation.take(aggregation.Command, group.servers[0]).message)
    server = FirstServer(conversation, group, shard)
    coordinator = make_coordinator(group, order.team, saved, server)
    if combiner:
        assert isinstance(coordinator, RoundCoordinator)
        coordinator.selector = WithinMemory(combiner.selector(coordinator.selector), group, lambda: shard.update_bytes)
    server.serve(coordinator)


def _combiner(conversation: Membership, order: ServerOrder) -> Combiner | None:
    """None if the group takes a weighted sum."""

    def notify(text: str) -> None:
        conversation.send(conversation.leader, reports.Notice(text))

    group = order.worker.group
    if not group or not group.aggregate:
        return None
    # These are imported late, since most groups need neither.
    from orchestrator.runtime.aggregation.own_combiner import OwnCombiner
    from orchestrator.runtime.aggregation.robust import RobustCombiner

    return OwnCombiner(order, notify) if group.aggregate.is_own else RobustCombiner(order, notify)


class FirstServer:
    def __init__(self, conversation: Membership, group: Group, shard: Shard) -> None:
        self._conversation, self._shard = conversation, shard
        self._others = group.servers[1:]
        self._gate = UploadGate(len(group.servers))
        self._guard = Guard(conversation) if group.privacy else None
        self.generation = conversation.generation

    def command(self, command: aggregation.Command) -> None:
        if self._guard:
            self._guard.before(command)
        if self._others:  # A lone server spares itself the encoding.
            self._conversation.send_to_all(self._others, command, b"")
        self._shard.obey(command)

    def reply_bytes(self, matrix: str, is_first: bool) -> int:
        return self._shard.reply_bytes(matrix, is_first)

    def bytes_spared(self, behind: int) -> int:
        assert self._shard.downlink
        return self._shard.downlink.bytes_spared(behind)

    def serve(self, coordinator: Coordinator) -> NoReturn:
        conversation = self._conversation
        while not coordinator.is_finished:
            received = conversation.poll(aggregation.ToServer, seconds=self._seconds_to_wait(coordinator))
            coordinator.now, progress = time.monotonic(), coordinator.progress
            if received:
                self._on_message(coordinator, received)
            coordinator.settle()
            if self._gate.has_queue:
                for member in self._gate.allow(time.monotonic()):
                    conversation.send(member, aggregation.UploadAllowed())
            is_mid_round = (
                received and isinstance(received.message, aggregation.Push) and progress == coordinator.progress
            )
            if not is_mid_round:
                conversation.status.group = coordinator.status()
        self._report_draws(coordinator)
        conversation.send(
            conversation.leader, reports.GroupFinished(coordinator.status(), coordinator.attendance.attendees())
        )
        while True:  # Members may still pull, and the last check may ask for a checkpoint.
            self._on_message(coordinator, conversation.take(aggregation.ToServer))

    def _report_draws(self, coordinator: Coordinator) -> None:
        if coordinator.unreported_draws:
            self._conversation.send(self._conversation.leader, reports.Draws(coordinator.unreported_draws))
            coordinator.unreported_draws = {}

    def _seconds_to_wait(self, coordinator: Coordinator) -> float:
        longest = GATE_SECONDS if self._gate.has_queue else IDLE_SECONDS
        patience = coordinator.seconds_to_deadline(time.monotonic())
        return longest if patience is None else min(longest, max(patience, 0))

    def _on_message(self, coordinator: Coordinator, received: Received[aggregation.ToServer]) -> None:
        sender, message = received.sender, received.message
        if isinstance(message, aggregation.MemberLeft):
            self._gate.forget(message.member)
            coordinator.on_left(message.member, message.generation)
        elif isinstance(message, aggregation.SaveServers):
            self._report_draws(coordinator)
            coordinator.save(message.storage)
        elif sender not in coordinator.order.members:
            return
        elif isinstance(message, aggregation.AskToUpload):
            self._gate.ask(sender, message.size)
        elif isinstance(message, aggregation.Call):
            if isinstance(message, aggregation.CallWithUpload) and message.upload.index and message.upload.is_sent:
                self._shard.attached[sender] = received.payload
                self._gate.note_arrived(sender, coordinator.now)
            coordinator.on_call(sender, message)
