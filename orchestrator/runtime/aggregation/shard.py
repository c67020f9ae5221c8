"""A server's part of every tensor, and the commands that change and send it."""

from collections.abc import Iterator

from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import INBOX_BYTES, WEIGHTS, Command, Contribution, Entry, Index, Reply
from orchestrator.protocol.orders import ServerOrder
from orchestrator.protocol.reports import ServerSaved
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.aggregation.aggregator import Aggregator, Sums
from orchestrator.runtime.aggregation.downlink import Downlink
from orchestrator.runtime.aggregation.layout import Layout
from orchestrator.runtime.learning.serialization import from_message, index_bytes, shard_range, to_file, to_message
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transforms.compress import decompressed
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.optimizer_state import by_tensor, keep_on_device

_EXACT = "(exact)/"  # In a saved state, it stands before the values that compression has kept from the members so far.


def trainable_bytes(command: aggregation.CreateMatrix) -> int:
    names = set(command.trainable or ())
    return index_bytes([entry for entry in command.upload.index if entry[0] in names])


class Shard:
    def __init__(self, conversation: Membership, order: ServerOrder, saved: Tensors, aggregator: Aggregator) -> None:
        assert order.worker.group
        self._conversation, self._aggregator = conversation, aggregator
        self._saved = {key: x for key, x in saved.items() if not key.startswith(_EXACT)}
        self._saved_exact = under(_EXACT, saved)
        self._name, self._servers = order.worker.name, order.worker.group.servers
        self._place = self._servers.index(self._name), len(self._servers)
        self._compression = order.worker.group.compression
        self.downlink = Downlink(self._compression, len(self._servers)) if self._compression else None
        self.attached: dict[str, bytearray] = {}  # the parts that came with their members' calls
        self.update_bytes = 0  # of the tensors that train from the start
        self._values: dict[str, Tensors] = {}  # by matrix, and then by tensor
        self._entries: dict[str, dict[str, Entry]] = {}  # their types and whole shapes
        self._moved: set[str] = set()  # the model's tensors that have ever changed
        self._snapshots: dict[tuple[str, int | None], tuple[Index, bytes]] = {}
        self._sizes: dict[tuple[str, bool, int], int] = {}  # of replies. They are asked for at every push.
        self._sums = Sums()
        self._steps = 0
        self._sent_at: dict[str, int] = {}  # the step whose weights each member has
        if aggregator.updater:
            aggregator.updater.whole = self._sum_over_shards

    def obey(self, command: Command) -> None:
        if isinstance(command, aggregation.SendReplies):
            self._reply(command)
        elif isinstance(command, aggregation.Apply):
            self._apply(command)
        elif isinstance(command, aggregation.Collect):
            self._collect([command.contribution])
        elif isinstance(command, aggregation.CreateMatrix):
            self._create(command)
        elif isinstance(command, aggregation.DeclareTensors):
            self._declare(command)
        elif isinstance(command, aggregation.Discard):
            if command.upload.index and command.upload.is_sent:
                self._content(command.member)
        elif isinstance(command, aggregation.Forget):
            self._conversation.renew(command.member, command.generation)
            self.attached.pop(command.member, None)
            self._sent_at.pop(command.member, None)
        elif isinstance(command, aggregation.Save):
            self._save(command)

    def reply_bytes(self, matrix: str, is_first: bool) -> int:
        """Of all shards together."""
        key = matrix, is_first or matrix != WEIGHTS, len(self._moved)
        if key not in self._sizes:
            self._sizes[key] = index_bytes(self._index(matrix, is_whole=key[1]))
        return self._sizes[key]

    def _create(self, command: aggregation.CreateMatrix) -> None:
        [self._values[command.matrix]] = self._parts([Contribution(command.member, command.upload)])
        self._entries[command.matrix] = {entry[0]: entry for entry in command.upload.index}
        if command.trainable is None:
            return
        self.update_bytes = trainable_bytes(command)
        self._aggregator.layout = Layout(self._entries[WEIGHTS], command.packed, *self._place)
        self._aggregator.begin(command.upload.index, command.trainable)
        if self._aggregator.updater:
            self._aggregator.updater.restore(self._own_state(command.trainable), "cpu")
            self._saved = {}
        self._restore_exact_values()

    def _restore_exact_values(self) -> None:
        values, saved, self._saved_exact = self._values[WEIGHTS], self._saved_exact, {}
        for name, exact in saved.items():
            if self.downlink and name in values:
                self.downlink.follow(self._entries[WEIGHTS][name], values[name], has_base=True)
                values[name] = exact.clone()
                self._moved.add(name)

    def _declare(self, command: aggregation.DeclareTensors) -> None:
        """The first member to declare a tensor gives the group its value."""
        index = command.upload.index
        [parts] = self._parts([Contribution(command.member, command.upload)])
        values, entries = self._values[WEIGHTS], self._entries[WEIGHTS]
        for name, dtype, shape in index:
            if entries.get(name) != (name, dtype, shape):
                values[name], entries[name] = parts[name], (name, dtype, shape)
                self._moved.add(name)
                if self.downlink:
                    self.downlink.forget(name)
        self._forget_snapshots(WEIGHTS)
        self._sizes.clear()
        self._conversation.send(command.member, Reply(index=index), to_message(index, self._for_members(WEIGHTS)))

    def _apply(self, command: aggregation.Apply) -> None:
        matrix, contributions = command.matrix, command.contributions
        self._forget_snapshots(matrix)
        values = self._values[matrix]
        if matrix != WEIGHTS:
            for parts in self._parts(contributions):
                values[matrix].add_(parts[matrix])
            return
        gradients, changes = self._combine(command)
        self._aggregator.amend(values, gradients, changes)
        lag, is_step = 0, bool(gradients and contributions)
        if is_step:
            lag = self._steps - self._sent_at.get(contributions[0].member, 0)
            self._steps += 1
        if self.downlink:
            self.downlink.before_step(values, self._entries[WEIGHTS], gradients, changes, self._moved)
        self._moved.update(gradients, changes)
        self._aggregator.step(values, gradients, changes, command.lr, lag)
        if self.downlink and is_step:
            self.downlink.after_step(values)

    def _collect(self, contributions: list[Contribution]) -> None:
        self._add_to_sums(contributions, divisors={})

    def _combine(self, command: aggregation.Apply) -> tuple[Tensors, Tensors]:
        """The round's gradients and changes, by tensor."""
        uncollected = [each for each in command.contributions if not each.is_collected]
        divisors = self._aggregator.divisors(command.contributions, command.size)
        if self._sums:
            self._collect(uncollected)
            self._sums.divide(divisors)
        else:  # Dividing the weights spares a pass over the sums.
            self._add_to_sums(uncollected, divisors)
        return self._sums.take()

    def _add_to_sums(self, contributions: list[Contribution], divisors: dict[str, float]) -> None:
        values = self._values[WEIGHTS]
        for parts, contribution in zip(self._update_parts(contributions), contributions, strict=True):
            for key, part in parts.items():
                if len(part) == len(values[key[1:]]):  # Otherwise another member has given the tensor a new shape.
                    self._sums.add(key, part, self._aggregator.weight(contribution, key) / divisors.get(key, 1))

    def _reply(self, command: aggregation.SendReplies) -> None:
        matrix = command.matrix
        if matrix is None:
            self._conversation.send_to_all(command.members, Reply(command.directive), b"")
            return
        by_steps_behind: dict[int | None, list[str]] = {}
        for member in command.members:
            by_steps_behind.setdefault(self._steps_behind(member, matrix), []).append(member)
        for behind, members in by_steps_behind.items():
            index, payload = self._snapshot(matrix, behind)
            self._conversation.send_to_all(members, Reply(command.directive, matrix, index), payload)
        if matrix == WEIGHTS:
            self._sent_at.update(dict.fromkeys(command.members, self._steps))

    def _steps_behind(self, member: str, matrix: str) -> int | None:
        """None if it needs all of the matrix. Without compression, all others get the same reply."""
        if matrix != WEIGHTS or member not in self._sent_at:
            return None
        return self._steps - self._sent_at[member] if self.downlink else 1

    def _save(self, command: aggregation.Save) -> None:
        tensors = self._state()
        file = command.state.optimizer_file = keep_on_device(self._name, tensors, command.storage)
        self._conversation.send(self._conversation.leader, ServerSaved(command.state), to_file({} if file else tensors))

    def _state(self) -> Tensors:
        exact = {name: self._values[WEIGHTS][name] for name in self.downlink.known()} if self.downlink else {}
        return prefixed(_EXACT, exact) | (self._aggregator.updater.state() if self._aggregator.updater else {})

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

    def _forget_snapshots(self, matrix: str) -> None:
        self._snapshots = {key: snapshot for key, snapshot in self._snapshots.items() if key[0] != matrix}

    def _snapshot(self, matrix: str, behind: int | None) -> tuple[Index, bytes]:
        """Tensors that have never changed go to a member only once."""
        if (matrix, behind) not in self._snapshots:
            index, tensors = self._index(matrix, is_whole=behind is None), self._for_members(matrix)
            if self.downlink and behind is not None:
                index, differences = self.downlink.catch_up(index, behind)
                tensors = tensors | differences
            self._snapshots[matrix, behind] = index, to_message(index, tensors)
        return self._snapshots[matrix, behind]

    def _for_members(self, matrix: str) -> Tensors:
        values = self._values[matrix]
        return values | self.downlink.known() if self.downlink and matrix == WEIGHTS else values

    def _index(self, matrix: str, is_whole: bool) -> Index:
        values = self._values[matrix]
        names = sorted(values if is_whole else self._moved, key=lambda name: (-values[name].element_size(), name))
        return [self._entries[matrix][name] for name in names]

    def _update_parts(self, contributions: list[Contribution]) -> Iterator[Tensors]:
        """Of updates to the model."""
        return (decompressed(self._compression, parts) for parts in self._parts(contributions))

    def _parts(self, contributions: list[Contribution]) -> Iterator[Tensors]:
        """Those that did not come with their calls are asked for a few at a time."""
        unsent = [each for each in contributions if not each.upload.is_sent]
        largest_part = max((each.upload.size for each in unsent), default=0) // len(self._servers)
        asked = max(2, INBOX_BYTES // max(1, largest_part))
        for contribution in unsent[:asked]:
            self._conversation.send(contribution.member, aggregation.SendPart())
        for contribution in contributions:
            upload = contribution.upload
            yield from_message(upload.index, self._content(contribution.member), *self._place) if upload.index else {}
            if not upload.is_sent and asked < len(unsent):
                self._conversation.send(unsent[asked].member, aggregation.SendPart())
                asked += 1

    def _content(self, member: str) -> bytearray:
        if member in self.attached:
            return self.attached.pop(member)
        return self._conversation.take(aggregation.Part, member).payload

    def _sum_over_shards(self, own: float) -> float:
        for other in self._servers:
            if other != self._name:
                self._conversation.send(other, aggregation.PartialSum(own))
        total = 0.0
        for server in self._servers:  # All shards add in the same order, and so get the same bits.
            total += (
                own if server == self._name else self._conversation.take(aggregation.PartialSum, server).message.value
            )
        return total
