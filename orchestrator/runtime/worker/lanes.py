"""A worker's end of its lanes: the batches that arrive from its sources, in the order that the seed fixes."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.domain.schedule import interleave
from orchestrator.protocol import streaming
from orchestrator.protocol.message import Received
from orchestrator.protocol.orders import MemberOrder, RowRequest
from orchestrator.runtime.transport.roles import Membership


class RawBatch(NamedTuple):
    source: str
    header: streaming.BatchHeader
    rows: bytearray


class Lanes:
    def __init__(self, conversation: Membership, order: MemberOrder, taken: dict[str, int]) -> None:
        self._conversation, self._batch_size, self._is_pooled = conversation, order.batch_size, order.team.is_pooled
        self._backlog = streaming.backlog(order.batch_size * order.team.phase.data.row_bytes)
        self._sources = itertools.islice(interleave(order.counts), sum(taken.values()), None)
        self.open = set(order.counts)  # the sources that have not ended their lanes
        self.received = Counter(taken)
        self.sent: dict[str, int] = {}  # as each source counted at the end of its lane

    def receive(self) -> RawBatch | None:
        """The next batch, if there is one."""
        while self.open:
            source = None  # From a pool, the next batch is whichever comes first.
            if not self._is_pooled:
                source = next(self._sources, None)
                if source is None:
                    break
                if source not in self.open:
                    continue  # A batch never came, which the main server's count will show.
            if batch := self._count(self._conversation.take(streaming.OnLane, source)):
                received = self.received[batch.source]
                if self._is_pooled or received % (self._backlog // 2) == 0:
                    self._conversation.send(batch.source, streaming.BatchesTaken(received))
                return batch
        return None

    def fetch(self, request: RowRequest) -> Iterator[bytearray]:
        """Rows of one of the source's pieces, apart from the stream."""
        size = self._batch_size
        starts = range(request.start, request.stop, size)[request.first :: request.step]
        for first in range(0, len(starts), self._backlog):
            ranges = [(start, min(start + size, request.stop)) for start in starts[first : first + self._backlog]]
            self._conversation.send(request.source, streaming.FetchRows(request.piece, ranges))
            for _ in ranges:
                yield self._conversation.take(streaming.FetchedRows, request.source).payload

    def close(self) -> None:
        """Stop the sources, and count the batches that were on their way."""
        for source in self.open:
            self._conversation.send(source, streaming.StopLane())
        while self.open:
            self._count(self._conversation.take(streaming.OnLane))

    def _count(self, received: Received[streaming.OnLane]) -> RawBatch | None:
        message = received.message
        if isinstance(message, streaming.BatchHeader):
            self.received[received.sender] += 1
            return RawBatch(received.sender, message, received.payload)
        assert isinstance(message, streaming.EndOfLane)
        self.open.remove(received.sender)
        self.sent[received.sender] = message.sent
        return None
