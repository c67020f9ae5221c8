"""Every member takes the same step, on the mean of all members' gradients."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor

from orchestrator.domain.triggers import Progress
from orchestrator.protocol.orders import MemberOrder
from orchestrator.protocol.tensor_files import prefixed, under
from orchestrator.runtime.collective.links import CollectiveStrategy, DirectLinks
from orchestrator.runtime.host import Host
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.serialization import from_file, to_file
from orchestrator.runtime.learning.shared_weights import LEAST_WEIGHT, SharedWeights, add_change, wide_type
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy

_GRADIENT, _CHANGE, _NEW = "gradient/", "change/", "new/"


@dataclass
class Signals:
    """Numbers that travel with the gradients, and are summed like them."""

    rows: float = 0
    share_of_step: float = 0
    iterations: float = 0  # members for whom this is the last pass over a batch
    batches: float = 0  # that were finished
    waiting: float = 0  # members that have no rows now, and have not finished
    autosaves: float = 0
    needs_layout: float = 0


@dataclass
class Layout:
    """Where each gradient and change lies in the message. It grows when a member has one that is not in it."""

    shapes: dict[str, tuple[torch.Size, torch.dtype]] = field(default_factory=dict)

    def holds(self, tensors: Tensors) -> bool:
        return all(self.shapes.get(key) == (x.shape, wide_type(x.dtype)) for key, x in tensors.items())

    def allocate(self, device: str) -> tuple[Tensor, Tensors]:
        """The message, which ends in a weight for each tensor and the signals; and each tensor's place in it."""
        is_double = any(dtype in (torch.float64, torch.complex128) for _, dtype in self.shapes.values())
        sizes = [shape.numel() * (2 if dtype.is_complex else 1) for shape, dtype in self.shapes.values()]
        tail = len(sizes) + len(vars(Signals()))
        message = torch.zeros(sum(sizes) + tail, dtype=torch.float64 if is_double else torch.float32, device=device)
        parts = message.split([*sizes, tail])
        places = {
            key: part.view(*shape, 2) if dtype.is_complex else part.view(shape)
            for (key, (shape, dtype)), part in zip(self.shapes.items(), parts, strict=False)
        }
        return message, places


@contextlib.contextmanager
def member(host: Host, conversation: Membership, order: MemberOrder) -> Iterator[Strategy]:
    with DirectLinks(host, conversation, order) as links:
        yield AllReduce(links)


class AllReduce(CollectiveStrategy):
    def begin(self) -> None:
        super().begin()
        participant = self.participant
        assert participant.late_tensors
        self.cut_batches()
        self._weights = SharedWeights(participant.learner, participant.late_tensors)
        self._weights.load(self._broadcast(self._weights.tensors(), sender=0))
        if self.own_optimizer:
            self.own_optimizer.note_weights()
        self._layout = Layout()
        self._message, self._places = self._layout.allocate(self.device)
        self._batches_counted = participant.reader.batches_taken
        participant.reader.await_turn = self._await_turn
        participant.late_tensors.agree = self._agree
        participant.late_tensors.watch()

    def step(self, batch: Batch) -> None:
        participant, passes = self.participant, self.participant.learner.model.epochs_per_batch
        for number in range(passes):
            outcome = participant.learner.backward(batch)
            if not number:
                participant.record(batch, *outcome)
                participant.count_step()
            update = self._weights.gradient_update()
            self._exchange(update, Signals(len(batch.features), self.share_of_step() or 0, number == passes - 1))

    def barrier(self) -> None:
        """A member with nothing to add still takes the others' steps, so uneven counts hang nobody."""
        while self._idle(Signals(waiting=1)).rows:
            pass

    def finish(self) -> None:
        super().finish()
        while (signals := self._idle(Signals())).rows or signals.waiting:
            pass

    def _await_turn(self, turn: int) -> None:
        participant = self.participant
        if turn > participant.reader.position.turn + 1:
            while participant.counts.progress.iteration < turn - 1 and not participant.ending.has_fired:
                if not self._idle(Signals(waiting=1)).rows:
                    return

    def _idle(self, signals: Signals) -> Signals:
        return self._exchange(Update(changes=self._weights.changes()), signals)

    def _exchange(self, update: Update, own: Signals) -> Signals:
        """Returns the sums of all members' signals."""
        participant = self.participant
        update = self.transformed(update)
        tensors = prefixed(_GRADIENT, update.gradients) | prefixed(_CHANGE, update.changes)
        if own.iterations:
            own.batches, self._batches_counted = (
                participant.reader.batches_taken - self._batches_counted,
                participant.reader.batches_taken,
            )
        own.autosaves = self.autosave.is_due(participant.counts.progress, participant.counts.progress, time.monotonic())
        while True:
            own.needs_layout = not self._layout.holds(tensors)
            weights, signals = self._all_reduce({} if own.needs_layout else tensors, own)
            if not signals.needs_layout:
                break
            self._extend_layout(tensors, {})
        if signals.rows:  # Each member gives the tensors and gets them back, whichever way the backend routes them.
            size = sum(place.nbytes for key, place in self._places.items() if weights[key])
            participant.counts.bytes = (participant.counts.bytes or 0) + 2 * size * self.links.size
        self._apply(weights, signals)
        if signals.iterations:
            self._advance(signals)
        return signals

    def _all_reduce(self, tensors: Tensors, own: Signals) -> tuple[dict[str, float], Signals]:
        """Leaves the weighted sums in the message, and returns the sum of the weights for each."""
        is_sum = (
            self.participant.learner.model.loss.sums_over_rows
        )  # such a loss sums over its rows, and so its gradient does
        weights = []
        for key, place in self._places.items():
            weight = 0.0
            if key in tensors:
                weight = 1.0 if is_sum and key.startswith(_GRADIENT) else own.rows or LEAST_WEIGHT
                place.copy_(torch.view_as_real(x) if (x := tensors[key]).is_complex() else x).mul_(weight)
            else:
                place.zero_()
            weights.append(weight)
        tail = self._message[-len(weights) - len(vars(own)) :]
        tail.copy_(torch.tensor([*weights, *vars(own).values()], dtype=tail.dtype))
        dist.all_reduce(self._message)
        sums = tail.tolist()
        return dict(zip(self._places, sums, strict=False)), Signals(*sums[len(weights) :])

    def _apply(self, weights: dict[str, float], signals: Signals) -> None:
        participant, shared = self.participant, self._weights
        is_sum = participant.learner.model.loss.sums_over_rows
        means, full_step = {}, signals.rows / (signals.share_of_step or 1)
        for key, place in self._places.items():
            if weights[key]:
                place.div_(weights[key] if key.startswith(_CHANGE) else 1 if is_sum else full_step)
                means[key] = torch.view_as_complex(place.clone()) if self._layout.shapes[key][1].is_complex else place
        tensors = shared.tensors()
        for name, change in under(_CHANGE, means).items():
            if name in shared.base and shared.base[name].shape == tensors[name].shape:
                tensors[name].data.copy_(shared.base[name])
            add_change(tensors[name], change)
        if signals.rows:
            gradients = shared.unpacked(under(_GRADIENT, means))
            gradients = {name: gradient.to(tensors[name].dtype) for name, gradient in gradients.items()}
            participant.learner.updater.step(
                tensors, gradients, participant.rate(participant.counts.progress.iteration)
            )
        shared.note_agreed(tensors)

    def _advance(self, signals: Signals) -> None:
        participant, team = self.participant, self.participant.team
        before = participant.counts.progress
        participant.counts.consumed += round(signals.batches)
        epoch = participant.counts.consumed * team.epochs // max(1, team.planned)
        reached = Progress(before.iteration + 1, epoch, round=before.iteration + 1)
        self.show_rounds(reached)
        self.reach(reached, bool(signals.autosaves) or self.autosave.is_due(before, reached, now=0))

    def _agree(self, new: Tensors) -> Tensors:
        self._all_reduce({}, Signals(needs_layout=1))
        return self._extend_layout({}, new)

    def _extend_layout(self, tensors: Tensors, new: Tensors) -> Tensors:
        """All members come here together. Returns the group's values of `new`, which are the first maker's."""
        late = self.participant.late_tensors
        agreed: Tensors = {}
        assert late
        # An empty tensor with one more axis tells a shape and a type without their content.
        kinds = {key: x.new_empty((0, *x.shape), dtype=wide_type(x.dtype)) for key, x in tensors.items()}
        for sender in range(self.links.size):
            for key, tensor in self._broadcast(kinds | prefixed(_NEW, new), sender).items():
                if key.startswith(_NEW):
                    agreed.setdefault(key.removeprefix(_NEW), tensor.to(self.device))
                else:
                    self._layout.shapes[key] = tensor.shape[1:], tensor.dtype
        self._message, self._places = self._layout.allocate(self.device)
        late.waiting |= {name: value for name, value in agreed.items() if name not in new}
        return {name: agreed[name] for name in new}

    def _broadcast(self, tensors: Tensors, sender: int) -> Tensors:
        is_sender = self.links.rank == sender
        file = bytearray(to_file(tensors) if is_sender else b"")
        size = torch.tensor([len(file)], device=self.device)
        dist.broadcast(size, src=sender)
        content = torch.frombuffer(file, dtype=torch.uint8) if is_sender else torch.empty(int(size), dtype=torch.uint8)
        content = content.to(self.device)
        dist.broadcast(content, src=sender)
        # A file's tensors come in any order, and all members must lay them out alike.
        return dict(sorted(from_file(content.cpu().numpy().tobytes()).items()))
