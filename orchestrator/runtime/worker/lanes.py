"""A worker's end of its lanes: the batches that arrive from its sources, in the order that the seed fixes."""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.domain.schedule import interleave
from orchestrator.protocol import streaming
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
        self._arrived: dict[str, deque[RawBatch]] = defaultdict(deque)  # by source, and not counted yet
        self.sent: dict[str, int] = {}  # as each source counted at the end of its lane

    def receive(self) -> RawBatch | None:
        """The next batch, if there is one."""
        while self.open:
            source = None  # From a pool, the next batch is whichever comes first. Its batches come one by one.
            if not self._is_pooled:
                source = next(self._sources, None)
                if source is None:
                    break
                if source not in self.open:
                    continue  # A batch never came, which the main server's count will show.
            if source is None or not self._arrived[source]:
                source = self._take_message(source)
            if self._arrived[source]:
                self.received[source] += 1
                if self._is_pooled or self.received[source] % (self._backlog // 2) == 0:
                    self._conversation.send(source, streaming.BatchesTaken(self.received[source]))
                return self._arrived[source].popleft()
        return None

    def fetch(self, request: RowRequest) -> Iterator[bytearray]:
        """Rows of one of the source's pieces, apart from the stream."""
        size = self._batch_size
        starts = range(request.start, request.stop, size)[request.first :: request.step]
        return self.fetch_ranges(request.source, request.piece, [(x, min(x + size, request.stop)) for x in starts])

    def fetch_ranges(self, source: str, piece: str, ranges: list[tuple[int, int]]) -> Iterator[bytearray]:
        """None of the `ranges` is longer than a batch."""
        for first in range(0, len(ranges), self._backlog):
            asked = ranges[first : first + self._backlog]
            self._conversation.send(source, streaming.FetchRows(piece, asked))
            for _ in asked:
                yield self._conversation.take(streaming.FetchedRows, source).payload

    def close(self) -> None:
        """Stop the sources, and count the batches that were on their way."""
        for source in self.open:
            self._conversation.send(source, streaming.StopLane())
        while self.open:
            self._take_message(None)
        for source, batches in self._arrived.items():
            self.received[source] += len(batches)
        self._arrived.clear()

    def _take_message(self, source: str | None) -> str:
        """From that source, or from any. Returns its sender."""
        received = self._conversation.take(streaming.OnLane, source)
        message, sender = received.message, received.sender
        if isinstance(message, streaming.EndOfLane):
            self.open.remove(sender)
            self.sent[sender] = message.sent
            return sender
        assert isinstance(message, streaming.Batches)
        start = 0
        for header in message.headers:
            is_alone = len(message.headers) == 1  # A large batch comes alone, and is not copied.
            rows = received.payload if is_alone else received.payload[start : start + header.size]
            self._arrived[sender].append(RawBatch(sender, header, rows))
            start += header.size
        return sender
