"""A server's part of every matrix, and the commands that change and send it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from orchestrator.formats.topology import Worker
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.strategies.coordinator import WEIGHTS
from orchestrator.runtime.strategies.served import INBOX_BYTES
from orchestrator.runtime.training.stored import from_floats, to_file, to_floats
from orchestrator.runtime.training.updater import Updater


class Shard:
    def __init__(self, phase: Membership, worker: Worker, saved: dict[str, Tensor]) -> None:
        assert worker.group
        self._phase, self._worker, self._group, self._saved = phase, worker, worker.group, saved
        self._values: dict[str, Tensor] = {}
        self._snapshots: dict[str, bytes] = {}
        self._receivers: list[set[str]] = []  # of the latest large snapshots, oldest first
        self._updater: Updater | None = None
        self._mean = torch.empty(0)
        self._steps = self._lags = 0
        self._sent_at: dict[str, int] = {}  # the step whose weights each member has
        self.attached: dict[str, bytearray] = {}  # parts that came with their call

    def create(self, matrix: str, member: str, is_inline: bool, trainable: int) -> None:
        [value] = self._parts([member], is_inline, size=1 << 40)
        self._values[matrix] = value
        if matrix != WEIGHTS:
            return
        self._mean, model, own = torch.empty_like(value), self._worker.model, self._group.server_optimizer
        if self._group.strategy == "parameter_server":
            self._updater = Updater(model.optimizer, value, self._mean, model.l1, model.l2)
            self._updater.whole = self._sum_over_shards
        elif own:
            self._updater = Updater(own, value[:trainable], self._mean[:trainable], 0, 0)
        if self._updater:
            self._updater.restore(self._saved)
        self._saved, self._trainable = {}, trainable

    def apply(self, matrix: str, sources: list[tuple[str, int]], is_inline: bool, lr: float | None) -> None:
        value, self._snapshots = self._values[matrix], {key: x for key, x in self._snapshots.items() if key != matrix}
        parts = self._parts([member for member, _ in sources], is_inline, 4 * len(value))
        if matrix != WEIGHTS:
            for part in parts:
                value.add_(part)
            return
        # A loss that sums over its rows has a gradient that sums too.
        is_sum = lr is not None and self._worker.model.loss.type == "sse"
        total = sum(weight for _, weight in sources)
        self._mean.zero_()
        for part, (_, weight) in zip(parts, sources, strict=True):
            self._mean.add_(part, alpha=1 if is_sum else weight / total)
        if not self._updater:
            value.copy_(self._mean)
        elif lr is not None:
            self._updater.step(lr, lag=self._count_step([member for member, _ in sources]))
        else:  # the way from the mean to the old weights stands for a gradient
            value[self._trainable :] = self._mean[self._trainable :]
            torch.sub(value, self._mean, out=self._mean)
            self._updater.step(self._updater.optimizer.settings.lr)

    def discard(self, member: str, is_inline: bool) -> None:
        if is_inline:
            self._part(member)

    def reply(self, members: list[str], fields: dict[str, Any]) -> None:
        payload = b"" if fields["matrix"] is None else self._snapshot(fields["matrix"], members)
        if fields["matrix"] == WEIGHTS:
            self._sent_at.update(dict.fromkeys(members, self._steps))
        for member in members:
            self._phase.send(member, "answer", payload, **fields)

    def save(self, notes: dict[str, Any]) -> None:
        self._phase.send(self._phase.leader, "note", to_file(self._updater.state() if self._updater else {}), **notes)

    def _count_step(self, members: list[str]) -> float:
        """Returns its lag, or the mean so far if that is more: a sudden full step among damped ones overshoots."""
        lag = self._steps - min(self._sent_at.get(member, 0) for member in members)
        self._steps, self._lags = self._steps + 1, self._lags + lag
        return max(lag, self._lags / self._steps)

    def _snapshot(self, matrix: str, members: list[str]) -> bytes:
        is_large = 4 * len(self._values[matrix]) * self._phase.peers > INBOX_BYTES
        if matrix not in self._snapshots:
            # Without rounds each member gets a copy of its own, so only two may be on their way at a time.
            for member in self._receivers.pop(0) if is_large and len(self._receivers) > 1 else ():
                self._phase.await_delivery(member)
            self._snapshots[matrix] = to_floats(self._values[matrix])
            self._receivers += [set()] if is_large else []
        if self._receivers:
            self._receivers[-1].update(members)
        return self._snapshots[matrix]

    def _parts(self, members: list[str], is_inline: bool, size: int) -> Iterator[Tensor]:
        ahead = 0 if is_inline else max(2, INBOX_BYTES // max(1, size))
        for member in members[:ahead]:
            self._phase.send(member, "answer")
        for index, member in enumerate(members):
            yield from_floats(self._part(member) if is_inline else self._phase.take("part", member).payload)
            for later in members[index + ahead : index + ahead + 1] if ahead else ():
                self._phase.send(later, "answer")

    def _part(self, member: str) -> bytearray:
        return self.attached.pop(member) if member in self.attached else self._phase.take("part", member).payload

    def _sum_over_shards(self, own: float) -> float:
        servers = self._group.servers
        for other in servers:
            if other != self._worker.name:
                self._phase.send(other, "figure", value=own)
        return sum(
            own if each == self._worker.name else self._phase.take("figure", each).fields["value"] for each in servers
        )
