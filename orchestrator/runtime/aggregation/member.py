"""Members that talk only to their group's servers. Each server holds an equal part of every tensor."""

import time
from typing import Any

from torch import Tensor

from orchestrator.domain.topology import Group
from orchestrator.domain.triggers import Progress
from orchestrator.protocol.tensor_files import prefixed
from orchestrator.runtime.aggregation.coordinator import WEIGHTS
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.serialization import from_messages, index_bytes, index_of, to_message
from orchestrator.runtime.learning.shared_weights import PACKED, SharedWeights, Update
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.untyped import Message
from orchestrator.runtime.worker.strategy import Strategy

INBOX_BYTES = 16 << 20  # if a round's updates come to more, a server fetches them a few at a time
GRADIENT, CHANGE = "g", "c"  # in front of a tensor's name, in a push of the model


class ServerBackedStrategy(Strategy):
    takes_own_steps = False
    weights: SharedWeights

    def __init__(self, group: Group) -> None:
        super().__init__()
        self.group = group
        self._created: set[str] = set()
        self._fresh: set[str] = set()  # matrices that came with the reply to a push, and have not been pulled since
        self._checked = Progress()  # the latest that a task's own iterations have reached
        self._batches_pushed = 0
        self._read_at_advance = 0
        self._missed_through: int | None = None  # the group's turn, once it hears that it came late

    def begin(self) -> None:
        super().begin()
        participant, learner = self.participant, self.participant.own_learner
        self._checked, self._batches_pushed = participant.counts.moment, participant.reader.batches_taken
        participant.reader.await_turn = self.await_turn
        if learner and participant.late_tensors:
            self.weights = SharedWeights(learner, participant.late_tensors, self.takes_own_steps)
            trainable = [PACKED] if learner.is_fixed else list(learner.trainable())
            self._place(WEIGHTS, self.weights.packed(self.weights.tensors()), trainable=trainable)
            participant.late_tensors.agree = self._declare
            participant.late_tensors.watch()
        self.barrier()
        if not participant.order.has_ended:
            self._wait("join", self._model)

    def await_turn(self, turn: int) -> None:
        """A member that has no batch for the next turns sits them out."""
        participant = self.participant
        if turn <= participant.reader.position.turn + 1:
            return
        self._fresh.clear()
        self._wait("sit_out", self._model, turn=turn)
        if participant.counts.is_stepwise and not participant.counts.has_stepped and not participant.ending.has_fired:
            # The others may be about to meet at a turn that it sat out, and must not go on without it.
            team, missed = participant.order.team, turn - 1 - participant.reader.position.turn
            self._reach_together(
                Progress(int(participant.counts.turn) + missed, (turn - 1) * team.epochs // team.turns)
            )

    def advance(self) -> None:
        self.check_own_optimizer()
        participant = self.participant
        if participant.counts.has_stepped:  # then the servers know how far the group has come
            return
        has_ended_pass = not participant.counts.is_stepwise and participant.reader.handed_out > self._read_at_advance
        self._read_at_advance = participant.reader.handed_out
        self._reach_together(self.own_moment())
        if has_ended_pass and self.group.sync == "bsp" and not (self.group.stragglers or participant.ending.has_fired):
            # Members may need different numbers of pushes for a pass. They wait here whether or not a trigger asks.
            self.barrier()

    def finish(self) -> None:
        super().finish()
        self._wait("finish", None)

    def barrier(self) -> None:
        self._fresh.clear()
        self._wait("barrier", None)

    def create(self, name: str, initial: Tensor) -> None:
        super().create(name, initial)
        if name not in self._created:
            self._created.add(name)
            self._place(name, {name: self.participant.matrices[name]})
            self.barrier()

    def pull(self, name: str) -> Tensor:
        if name not in self._fresh:
            return self.latest(name)
        self._fresh.remove(name)
        return super().pull(name)

    def latest(self, name: str) -> Tensor:
        if name in self._created:  # or it is left from an earlier phase, and no task has changed it
            self._call("pull", name)
        return super().latest(name)

    def push(self, name: str, change: Tensor) -> None:
        if name not in self._created:
            raise RuntimeFault(f"the matrix {name} is from an earlier phase. Call context.create in this one too.")
        self._wait("push", name, {name: change}, turn=self.participant.reader.position.turn)
        self._fresh.add(name)
        self._catch_up()

    def save_servers(self, is_automatic: bool) -> None:
        if self.participant.worker.name == self.participant.members[0]:
            self._call("save", None, is_automatic=is_automatic)

    def push_update(self, update: Update, weight: float, iterations: int, **step: float | None) -> None:
        """Returns with the group's new weights."""
        participant = self.participant
        self.require_finite(update)
        batches, self._batches_pushed = (
            participant.reader.batches_taken - self._batches_pushed,
            participant.reader.batches_taken,
        )
        tensors = prefixed(GRADIENT, update.gradients) | prefixed(CHANGE, update.changes)
        # With several passes over a batch, its turn is over only after the last.
        turn = participant.reader.position.turn - (not iterations)
        counts = {"weight": weight, "batches": batches, "iterations": iterations, "turn": turn}
        self._wait("push", WEIGHTS, tensors, **step, **counts)
        self._catch_up()

    @property
    def unpushed_batches(self) -> int:
        return self.participant.reader.batches_taken - self._batches_pushed

    @property
    def _model(self) -> str | None:
        return WEIGHTS if self.participant.own_learner else None

    def _catch_up(self) -> None:
        participant = self.participant
        turn, self._missed_through = self._missed_through, None
        if turn is not None and participant.order.team.is_paced and participant.reader.position.is_stepwise:
            participant.skip_through(turn)

    def _reach_together(self, moment: Progress) -> None:
        """The servers do not see a task's own iterations, so the members ask for their meetings."""
        participant = self.participant
        before = self._checked
        self._checked = reached = Progress(max(before.iteration, moment.iteration), max(before.epoch, moment.epoch))
        participant.counts.moment = max(participant.counts.moment, reached)
        if participant.controls.needs_check(before, reached):
            self._wait(
                "meet",
                None,
                moment=reached,
                turn=participant.reader.position.turn if participant.counts.is_stepwise else 0,
            )
        elif participant.order.holds_weights and self.autosave.is_due(before, reached, started := time.monotonic()):
            participant.report_weights()
            self.autosave.note_saved(started, time.monotonic())

    def _declare(self, tensors: Tensors) -> Tensors:
        return self._call("declare", WEIGHTS, tensors)[1]

    def _place(self, name: str, tensors: Tensors, **more: Any) -> None:
        if self.participant.worker.name == self.participant.members[0]:
            self._call("create", name, tensors, **more)

    def _wait(self, operation: str, matrix: str | None, tensors: Tensors | None = None, **more: Any) -> None:
        """Makes a call that can be answered with a meeting. After that, what is left of the call is made again."""
        while (reply := self._call(operation, matrix, tensors, **more)[0])["signal"] == "meet":
            self._fresh.clear()
            self._checked = self.participant.counts.moment
            self.participant.meet(self.participant.counts.moment, reply["is_automatic"])
            if operation == "meet" or (self.participant.ending.has_fired and operation not in ("barrier", "finish")):
                return
            if operation == "push":
                operation, tensors, more = "join", None, {}

    def _call(
        self, operation: str, matrix: str | None, tensors: Tensors | None = None, **more: Any
    ) -> tuple[dict[str, Any], Tensors]:
        participant = self.participant
        fields = {"operation": operation, "matrix": matrix, "has_more": participant.reader.has_more}
        if self.group.stragglers and participant.order.team.is_paced:
            more["share"] = max(
                sum(participant.order.counts.values()) / participant.order.team.turns, 1 / self.group.every
            )
        replies = self._exchange(tensors or {}, **fields, **more)
        reply = replies[0].fields
        values = from_messages(reply["index"], [each.payload for each in replies])
        if operation == "declare":
            return reply, values
        participant.counts.moment, participant.counts.consumed = (
            max(participant.counts.moment, Progress(*reply["moment"])),
            reply["consumed"],
        )
        if participant.worker.name in reply.get("behind", ()):
            self._missed_through = reply["turn"]
        if reply["matrix"] == WEIGHTS:
            self.weights.load(values)
            if self.own_optimizer:
                self.own_optimizer.note_weights()
        elif reply["matrix"]:
            participant.matrices[reply["matrix"]].copy_(values[reply["matrix"]])
        if matrix:
            self.clocks[matrix] = reply["clock"]
        return reply, values

    def _exchange(self, tensors: Tensors, **fields: Any) -> list[Message]:
        """Sends a call with its tensors, and returns each server's answer."""
        phase, servers, index = self.participant.phase, self.group.servers, index_of(tensors)

        def part(server: str) -> bytes:
            return to_message(index, tensors, servers.index(server), len(servers))

        if tensors:
            size = index_bytes(index)
            is_inline = size * len(self.participant.members) <= INBOX_BYTES * len(servers)
            fields |= {"index": index, "size": size, "is_inline": is_inline}
        if fields.get("is_inline"):
            for server in servers[1:]:
                untyped.send(phase, server, "part", part(server))
        untyped.send(phase, servers[0], "call", part(servers[0]) if fields.get("is_inline") else b"", **fields)
        replies: dict[str, Message] = {}
        while len(replies) < len(servers):
            answer = untyped.take(phase, "answer")
            if answer.fields:
                replies[answer.sender] = answer
            else:  # the server has room for this member's part now
                untyped.send(phase, answer.sender, "part", part(answer.sender))
        return [replies[server] for server in servers]
