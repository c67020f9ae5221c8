"""A server's part of every tensor, and the commands that change and send it."""

from collections.abc import Iterator
from typing import Any

from orchestrator.domain.topology import Worker
from orchestrator.runtime.aggregation.coordinator import WEIGHTS
from orchestrator.runtime.aggregation.member import CHANGE, GRADIENT, INBOX_BYTES
from orchestrator.runtime.learning.serialization import (
    Index,
    from_message,
    index_bytes,
    shard_range,
    to_file,
    to_message,
)
from orchestrator.runtime.learning.shared_weights import add_change, wide_type
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.updater import Updater
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.optimizer_state import by_tensor, keep_on_device

Pushed = tuple[str, float, Index, bool]  # a member, its weight, its tensors, and whether they came with its call
_LEAST_WEIGHT = 2.0**-20  # of changes that come without rows; they count only if nobody else changed that tensor


class Shard:
    def __init__(self, phase: Membership, worker: Worker, saved: Tensors, is_paced: bool) -> None:
        assert worker.group
        self._phase, self._worker, self._group, self._saved = phase, worker, worker.group, saved
        self._place = worker.group.servers.index(worker.name), len(worker.group.servers)
        self._values: dict[str, Tensors] = {}  # by matrix, and then by tensor
        self._entries: dict[str, dict[str, tuple[str, str, list[int]]]] = {}  # their types and whole shapes
        self._moved: set[str] = set()  # the model's tensors that have ever changed
        self._snapshots: dict[tuple[str, bool], tuple[Index, bytes]] = {}
        self._receivers: list[set[str]] = []  # of the latest large snapshots, oldest first
        self._steps = self._lags = 0
        self._is_paced = is_paced
        self._sent_at: dict[str, int] = {}  # the step whose weights each member has
        self.attached: dict[str, bytearray] = {}  # parts that came with their call
        self._updater: Updater | None = None
        if self._group.strategy == "parameter_server":
            self._updater = Updater(worker.model.optimizer, worker.model.l1, worker.model.l2)
            self._updater.whole = self._sum_over_shards
        elif self._group.server_optimizer:
            self._updater = Updater(self._group.server_optimizer)

    def create(self, matrix: str, member: str, index: Index, is_inline: bool, trainable: list[str] | None) -> None:
        [self._values[matrix]] = self._parts([(member, 1, index, is_inline)])
        self._entries[matrix] = {entry[0]: entry for entry in index}
        if trainable is not None and self._updater:
            self._updater.restore(self._own_state(trainable), "cpu")
            self._saved = {}

    def declare(self, member: str, index: Index, is_inline: bool) -> None:
        """Tensors that a member has made since the start. The first to declare one gives the group its value."""
        [parts] = self._parts([(member, 1, index, is_inline)])
        values, entries = self._values[WEIGHTS], self._entries[WEIGHTS]
        for name, dtype, shape in index:
            if name not in entries or tuple(entries[name][1:]) != (dtype, shape):
                values[name], entries[name] = parts[name], (name, dtype, shape)
                self._moved.add(name)
        self._forget_snapshots(WEIGHTS)
        untyped.send(self._phase, member, "answer", to_message(index, values), signal="declared", index=index)

    def apply(self, matrix: str, updates: list[Pushed], lr: float | None, size: float) -> None:
        """`size` is what the mean gradient is worth, in full steps."""
        self._forget_snapshots(matrix)
        values = self._values[matrix]
        if matrix != WEIGHTS:
            for parts in self._parts(updates):
                values[matrix].add_(parts[matrix])
            return
        gradients, changes = self._means(updates, size)
        lag = self._count_step([update[0] for update in updates]) if gradients else 0
        self._moved.update(gradients, changes)
        for name, change in changes.items():
            # Those who went on meanwhile have made the same change to their own copies.
            add_change(values[name], change / (1 + lag) if values[name].is_floating_point() else change)
        if not self._updater:
            for name, way_back in gradients.items():
                values[name].sub_(way_back)
        elif gradients:
            gradients = {name: gradient.to(values[name].dtype) for name, gradient in gradients.items()}
            self._updater.step(values, gradients, self._updater.optimizer.settings.lr if lr is None else lr, lag)

    def discard(self, member: str, is_inline: bool) -> None:
        if is_inline:
            self._content(member)

    def reply(self, members: list[str], fields: dict[str, Any]) -> None:
        index, payload = ([], b"") if fields["matrix"] is None else self._snapshot(fields["matrix"], members)
        if fields["matrix"] == WEIGHTS:
            self._sent_at.update(dict.fromkeys(members, self._steps))
        for member in members:
            untyped.send(self._phase, member, "answer", payload, index=index, **fields)

    def save(self, notes: dict[str, Any], is_automatic: bool) -> None:
        state = self._updater.state() if self._updater else {}
        if is_automatic and (file := keep_on_device(self._worker.name, state)):
            state, notes = {}, notes | {"optimizer_file": file}
        untyped.send(self._phase, self._phase.leader, "note", to_file(state), state=notes)

    def _own_state(self, trainable: list[str]) -> Tensors:
        """From a checkpoint of format 1, a server gets the state of all shards together."""
        if any("/" in key for key in self._saved):
            return self._saved
        state = by_tensor(self._saved, {name: self._entries[WEIGHTS][name][2] for name in trainable})
        for key, whole in state.items():
            if not key.startswith("steps/"):
                own = shard_range(whole.numel(), *self._place)
                state[key] = whole.reshape(-1)[own.start : own.stop]
        return state

    def _means(self, updates: list[Pushed], size: float) -> tuple[Tensors, Tensors]:
        """The mean gradients and the mean changes. A member without a gradient for a tensor counts as zeros."""
        is_averaging = self._group.strategy == "fedavg"
        is_sum = not is_averaging and self._worker.model.loss.type == "sse"  # such a loss sums over its rows
        total = sum(update[1] for update in updates)
        changed_by: dict[str, float] = {}
        for _, weight, index, _ in updates:
            for key, _, _ in index:
                changed_by[key] = changed_by.get(key, 0) + (weight or _LEAST_WEIGHT)
        means: dict[str, Tensors] = {GRADIENT: {}, CHANGE: {}}
        for parts, (_, weight, _, _) in zip(self._parts(updates), updates, strict=True):
            for key, part in parts.items():
                kind, name = key[0], key[1:]
                if len(part) != len(self._values[WEIGHTS][name]):
                    continue  # another member has given the tensor a new shape
                if kind == CHANGE and not is_averaging:
                    share = (weight or _LEAST_WEIGHT) / changed_by[key]
                else:
                    share = 1 if is_sum else size * weight / total
                if name in means[kind]:
                    means[kind][name].add_(part, alpha=share)
                else:
                    means[kind][name] = part.to(wide_type(part.dtype)).mul_(share)
        return means[GRADIENT], means[CHANGE]

    def _count_step(self, members: list[str]) -> float:
        """Returns its lag, or the mean so far if that is more: a sudden full step among damped ones overshoots."""
        lag = 0 if self._group.sync == "bsp" else self._steps - self._sent_at.get(members[0], 0)
        self._steps, self._lags = self._steps + 1, self._lags + lag
        # With rows of its own, a member that lags more than others must not count for less.
        return max(0 if self._is_paced else lag, self._lags / self._steps)

    def _forget_snapshots(self, matrix: str) -> None:
        self._snapshots = {key: snapshot for key, snapshot in self._snapshots.items() if key[0] != matrix}

    def _snapshot(self, matrix: str, members: list[str]) -> tuple[Index, bytes]:
        """Tensors that have never changed go to a member only once."""
        is_whole = matrix != WEIGHTS or any(member not in self._sent_at for member in members)
        if (matrix, is_whole) not in self._snapshots:
            values = self._values[matrix]
            names = sorted(values.keys() if is_whole else self._moved, key=lambda x: (-values[x].element_size(), x))
            is_large = sum(values[name].nbytes for name in names) * len(self._sent_at) > INBOX_BYTES
            # Without rounds each member gets a copy of its own, so only two may be on their way at a time.
            if is_large and len(self._receivers) > 1:
                for member in self._receivers.pop(0):
                    self._phase.await_delivery(member)
            if is_large:
                self._receivers.append(set())
            index = [self._entries[matrix][name] for name in names]
            self._snapshots[matrix, is_whole] = index, to_message(index, values)
        if self._receivers:
            self._receivers[-1].update(members)
        return self._snapshots[matrix, is_whole]

    def _parts(self, updates: list[Pushed]) -> Iterator[Tensors]:
        """Those that did not come with their calls are asked for a few at a time."""
        unsent = [member for member, _, _, is_inline in updates if not is_inline]
        largest = max(index_bytes(update[2]) for update in updates) // self._place[1] if unsent else 1
        ahead = max(2, INBOX_BYTES // max(1, largest))
        for member in unsent[:ahead]:
            untyped.send(self._phase, member, "answer")
        for member, _, index, is_inline in updates:
            yield from_message(index, self._content(member), *self._place)
            if not is_inline and ahead < len(unsent):
                untyped.send(self._phase, unsent[ahead], "answer")
                ahead += 1

    def _content(self, member: str) -> bytearray:
        return (
            self.attached.pop(member) if member in self.attached else untyped.take(self._phase, "part", member).payload
        )

    def _sum_over_shards(self, own: float) -> float:
        servers = self._group.servers
        for other in servers:
            if other != self._worker.name:
                untyped.send(self._phase, other, "figure", value=own)
        return sum(
            own if each == self._worker.name else untyped.take(self._phase, "figure", each).fields["value"]
            for each in servers
        )
