"""A server that keeps each update until its round ends. Such a group has one server, so its parts are whole tensors."""

from orchestrator.protocol import aggregation
from orchestrator.protocol.aggregation import CHANGE, EXTRA, GRADIENT, SENT, WEIGHTS, Contribution, Index
from orchestrator.protocol.orders import ServerOrder
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.aggregation.combiner import CollectedRound, Combiner, ParticipantUpdate
from orchestrator.runtime.aggregation.shard import Shard
from orchestrator.runtime.learning.serialization import index_of
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transport.roles import Membership

_SAVED = "aggregate/"  # It stands before the combiner's state, among that of the server's optimizer.


class CombiningShard(Shard):
    def __init__(
        self, conversation: Membership, order: ServerOrder, saved: Tensors, aggregator: Aggregator, combiner: Combiner
    ) -> None:
        super().__init__(conversation, order, {k: x for k, x in saved.items() if not k.startswith(_SAVED)}, aggregator)
        self._combiner = combiner
        self._updates: list[ParticipantUpdate] = []
        self._packed: Index = []
        if order.saved:
            combiner.restore(under(_SAVED, saved))

    def _create(self, command: aggregation.CreateMatrix) -> None:
        super()._create(command)
        if command.matrix == WEIGHTS:
            self._packed = command.packed
            self._place_extras()

    def _collect(self, contributions: list[Contribution]) -> None:
        values = self._values[WEIGHTS]
        for sent, contribution in zip(self._update_parts(contributions), contributions, strict=True):
            parts, extras = {}, {}
            for key, _, shape in contribution.upload.index:
                if key.startswith(EXTRA):
                    extras[key[1:]] = sent[key].view(shape)
                elif len(sent[key]) == len(values[key[1:]]):  # Otherwise another has given the tensor a new shape.
                    parts[key] = sent[key]
            self._updates.append(ParticipantUpdate(contribution.participant, int(contribution.weight), parts, extras))

    def _combine(self, command: aggregation.Apply) -> tuple[Tensors, Tensors]:
        self._collect([each for each in command.contributions if not each.is_collected])
        arrived, self._updates = self._updates, []
        updates = [each for each in arrived if any(key.startswith(GRADIENT) for key in each.parts)]
        if len(updates) < len(arrived):
            self._combiner.notify("left out what a task changed after its last round, as `aggregate` acts on rounds")
        if not updates:
            return {}, {}
        updates.sort(key=lambda update: update.participant)
        shapes = {name: shape for name, _, shape in self._entries[WEIGHTS].values()}
        parts = self._combiner.combine(
            CollectedRound(command.round + 1, updates, self._values[WEIGHTS], shapes, self._packed)
        )
        self._place_extras()
        return under(GRADIENT, parts), under(CHANGE, parts)

    def _state(self) -> Tensors:
        return super()._state() | prefixed(_SAVED, self._combiner.state())

    def _place_extras(self) -> None:
        """Among the weights, they reach whoever gets those, and are counted with them."""
        extras = prefixed(SENT, self._combiner.for_tasks())
        self._values[WEIGHTS].update({name: tensor.flatten() for name, tensor in extras.items()})
        self._entries[WEIGHTS].update({entry[0]: entry for entry in index_of(extras)})
        self._moved.update(extras)
        self._sizes.clear()
