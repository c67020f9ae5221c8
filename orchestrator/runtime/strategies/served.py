"""Members that talk only to their group's servers. Each server holds an equal part of every matrix."""

from typing import Any

from torch import Tensor

from orchestrator.formats.topology import Group
from orchestrator.formats.triggers import Moment
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.links.conversation import Message
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.strategies.coordinator import WEIGHTS
from orchestrator.runtime.training.batch import Batch
from orchestrator.runtime.training.stored import from_floats, to_floats

INBOX_BYTES = 16 << 20  # if a round's updates come to more, a server fetches them a few at a time


class Served(Alone):
    def __init__(self, group: Group) -> None:
        super().__init__()
        self.group = group
        self._created: set[str] = set()
        self._fresh: set[str] = set()  # matrices that came with the reply to a push, and have not been pulled since
        self._own = Moment()

    def vector(self) -> Tensor:
        """What the servers hold of the model."""
        raise NotImplementedError

    def begin(self) -> None:
        self._own = self.own_moment() if self.seat.iteration else Moment()
        if learner := self.seat.own_learner:
            self._place(WEIGHTS, self.vector(), trainable=len(learner.weights))
        self.barrier()
        if not self.seat.order["has_ended"]:
            self._wait("join", WEIGHTS if learner else None)

    def advance(self) -> None:
        before, self._own = self._own, self.own_moment()
        self.seat.moment = max(self.seat.moment, self._own)
        if self.seat.controls.needs_check(before, self._own):
            self._wait("meet", None, moment=self._own)

    def finish(self) -> None:
        self._wait("finish", None)

    def barrier(self) -> None:
        self._fresh.clear()
        self._wait("barrier", None)

    def create(self, name: str, initial: Tensor) -> None:
        super().create(name, initial)
        if name not in self._created:
            self._created.add(name)
            self._place(name, self.seat.matrices[name])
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
        self._wait("push", name, change)
        self._fresh.add(name)

    def save_servers(self) -> None:
        if self.seat.worker.name == self.seat.members[0]:
            self._call("save", None)

    def _place(self, name: str, value: Tensor, **more: Any) -> None:
        if self.seat.worker.name == self.seat.members[0]:
            self._call("create", name, value, **more)

    def _wait(self, operation: str, matrix: str | None, update: Tensor | None = None, **more: Any) -> None:
        """Makes a call that can be answered with a meeting. After that, what is left of the call is made again."""
        while (reply := self._call(operation, matrix, update, **more))["signal"] == "meet":
            self._fresh.clear()
            self.seat.meet(self.seat.moment, reply["is_automatic"])
            if operation == "meet":
                return
            operation, update, more = "join" if operation == "push" else operation, None, {}

    def _call(self, operation: str, matrix: str | None, update: Tensor | None = None, **more: Any) -> dict[str, Any]:
        seat, servers = self.seat, self.group.servers
        parts = {} if update is None else dict(zip(servers, update.flatten().tensor_split(len(servers)), strict=True))
        is_inline = bool(parts) and 4 * len(parts[servers[0]]) * len(seat.members) <= INBOX_BYTES
        for server in servers[1:] if is_inline else ():
            seat.phase.send(server, "part", to_floats(parts[server]))
        fields = {"operation": operation, "matrix": matrix, "is_inline": is_inline, "has_more": seat.reader.has_more}
        seat.phase.send(servers[0], "call", to_floats(parts[servers[0]]) if is_inline else b"", **fields, **more)
        replies: dict[str, Message] = {}
        while len(replies) < len(servers):
            answer = seat.phase.take("answer")
            if answer.fields:
                replies[answer.sender] = answer
            else:  # the server has room for this member's part now
                seat.phase.send(answer.sender, "part", to_floats(parts[answer.sender]))
        reply = replies[servers[0]].fields
        seat.moment, seat.consumed = max(seat.moment, Moment(*reply["moment"])), reply["consumed"]
        if (name := reply["matrix"]) is not None:
            target = self.vector() if name == WEIGHTS else seat.matrices[name].view(-1)
            for server, part in zip(servers, target.tensor_split(len(servers)), strict=True):
                part.copy_(from_floats(replies[server].payload))
        if matrix:
            self.clocks[matrix] = reply["clock"]
        return reply


class ParameterServer(Served):
    """Members send gradients, and the servers take the steps."""

    def vector(self) -> Tensor:
        return self.seat.learner.weights

    def step(self, batch: Batch) -> None:
        seat, learner = self.seat, self.seat.learner
        lr, passes = seat.rate(), learner.model.epochs_per_batch
        for number in range(passes):
            outcome = learner.backward(batch)
            if not number:
                seat.record(batch, *outcome)
                seat.count_step()
            counts = {"weight": len(batch.features), "batches": int(number == passes - 1)}
            self._wait("push", WEIGHTS, learner.gradient, lr=lr, is_restartable=seat.is_restartable, **counts)


class FederatedAveraging(Served):
    """Members send their weights after every few batches, and after their last."""

    def __init__(self, group: Group) -> None:
        super().__init__(group)
        self._steps = self._batches = self._rows = 0  # steps since the last upload; batches and rows read by then

    def vector(self) -> Tensor:
        return self.seat.learner.shared

    def begin(self) -> None:
        self._batches = self.seat.reader.taken.total()
        super().begin()

    def step(self, batch: Batch) -> None:
        seat, learner = self.seat, self.seat.learner
        if self.group.proximal and not self._steps:
            learner.anchor = self.group.proximal, learner.weights.clone()
        seat.record(batch, *learner.train(batch, seat.rate()))
        seat.count_step()
        self._count()

    def advance(self) -> None:
        """A task may train the model in a way of its own, and each of its iterations then counts as a step."""
        if not self.seat.own_learner:
            super().advance()
        elif not self.has_stepped:
            self._count()

    def finish(self) -> None:
        if self.seat.own_learner and (self._steps or self.seat.reader.rows > self._rows):
            self._upload()
        super().finish()

    def _count(self) -> None:
        self._steps += 1
        if self._steps == self.group.every:
            self._upload()

    def _upload(self) -> None:
        reader = self.seat.reader
        counts = {"weight": max(1, reader.rows - self._rows), "batches": reader.taken.total() - self._batches}
        self._steps, self._batches, self._rows = 0, reader.taken.total(), reader.rows
        self._wait("push", WEIGHTS, self.vector(), is_restartable=self.seat.is_restartable, **counts)
