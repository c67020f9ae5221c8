"""A worker's batches, in the order that the seed fixes, and its place among them."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.runtime.links.conversation import Message
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.schedule import interleave
from orchestrator.runtime.training.batch import Batch


class Reader:
    """Iterating gives the batches of all epochs. A loop that is left can be taken up again where it was."""

    def __init__(self, phase: Membership, order: dict[str, Any], decode: Callable[[bytearray], Batch]) -> None:
        self._phase, self._decode, self._backlogs = phase, decode, order["backlogs"]
        self._counts: dict[str, int] = order["counts"]
        self._pools = set(self._counts) if order["is_pooled"] else None  # those that may have more
        self.taken: Counter[str] = Counter(order["position"])
        self.numbers: dict[str, list[int]] = {}  # in a pool, of the batches taken since the last checkpoint
        self.rows = 0  # since the start, or a resume
        self._received = self.taken.copy()
        self._turns = itertools.islice(interleave(self._counts), self.taken.total(), None)
        self._ahead: Message | None = None
        self.latest = Message("", {"epoch": 0, "index": 0, "is_last": False}, bytearray())

    def __iter__(self) -> "Reader":
        return self

    def __next__(self) -> Batch:
        message, self._ahead = self._ahead or self._receive(), None
        if not message:
            raise StopIteration
        self.latest = message
        self.taken[message.sender] += 1
        if self._pools is not None:
            self.numbers.setdefault(message.sender, []).append(message.fields["number"])
        batch = self._decode(message.payload)
        self.rows += len(batch.features)
        return batch

    @property
    def has_more(self) -> bool:
        return bool(self._pools) if self._pools is not None else self.taken.total() < sum(self._counts.values())

    def through(self, epoch: int) -> Iterator[Batch]:
        while True:
            self._ahead = self._ahead or self._receive()
            if not self._ahead or self._ahead.fields["epoch"] > epoch:
                return
            yield next(self)

    def held_out(self, source: str, indexes: range) -> Iterator[Batch]:
        window = self._backlogs[source]
        for start in range(0, len(indexes), window):
            self._phase.send(source, "request", held=list(indexes[start : start + window]))
            for _ in indexes[start : start + window]:
                yield self._decode(self._phase.take("held", source).payload)

    def _receive(self) -> Message | None:
        message = None
        if self._pools is None and (source := next(self._turns, None)):
            message = self._phase.take("batch", source)
        while self._pools and not (message := self._phase.take("batch")).payload:
            self._pools.remove(message.sender)  # an empty batch ends a pool
            message = None
        if message:
            count = self._received[message.sender] = self._received[message.sender] + 1
            if self._pools is not None or count % (self._backlogs[message.sender] // 2) == 0:
                self._phase.send(message.sender, "request", taken=count)
        return message
