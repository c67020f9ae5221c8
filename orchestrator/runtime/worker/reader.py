"""A worker's batches, in the order that the seed fixes, and its place among them.

Members with rows of their own must get through them together, or training would end on the largest member's alone. So
a phase has as many turns as the largest member has batches, and every other member's batches are spread evenly over
those turns.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator

from orchestrator.domain.schedule import interleave
from orchestrator.protocol.orders import MemberOrder, RowRequest, backlog
from orchestrator.protocol.saved_state import Position
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.transport.untyped import Message
from orchestrator.runtime.worker.ending import Ending


class Reader:
    """Iterating gives the batches of all epochs. A loop that is left can be taken up again where it was."""

    decode: Callable[[bytearray], Batch]

    def __init__(self, phase: Membership, order: MemberOrder, position: Position, ending: Ending) -> None:
        self._phase, self._order, self._ending = phase, order, ending
        self.position = position
        self.numbers: dict[str, list[int]] = {}  # in a pool, of the batches taken since the last checkpoint
        self.latest = Message("", {"epoch": 0, "index": 0, "is_last": False}, bytearray())
        self.received = Counter(position.taken)
        self.handed_out = 0  # batches and parts, since the start or a resume
        self.rows_read = self.latest_rows = 0
        self.least_part: int | None = None  # if set, a batch is cut into parts of at least this many rows
        self.await_turn: Callable[[int], None] = lambda turn: None
        self._row_bytes = 4 * order.team.phase.data.width
        self._backlog = backlog(order.batch_size * self._row_bytes)
        self._batches = sum(order.counts.values())
        self._turns = order.team.turns if order.team.is_paced else self._batches
        self._sources = itertools.islice(interleave(order.counts), self.batches_taken, None)
        self._open = set(order.counts)  # the sources that have not said that they are done
        self._ahead: Message | None = None
        self.is_inside_pass = False

    def __iter__(self) -> Iterator[Batch]:
        with self._ending.loop():
            while batch := self._take():
                yield batch

    def __next__(self) -> Batch:
        self._ending.refuse_more()
        if batch := self._take():
            return batch
        raise StopIteration

    @property
    def batches_taken(self) -> int:
        return sum(self.position.taken.values())

    @property
    def has_more(self) -> bool:
        if self._ending.has_fired:
            return False
        return bool(self._open) if self._order.team.is_pooled else self.batches_taken < self._batches

    def through(self, epoch: int) -> Iterator[Batch]:
        while (message := self._peek()) and message.fields["epoch"] <= epoch and (batch := self._take()):
            yield batch
        self.is_inside_pass = False

    def note_update(self) -> None:
        """A task that updates once in a pass is in step with the others already, so it need not wait for turns."""
        self.position.is_stepwise = self.is_inside_pass

    def skip_through(self, turn: int) -> None:
        while (message := self._peek()) and self._next_part()[0] <= turn:
            self._take_part(message)
            if self._ahead is None:
                self.position.skipped[message.sender] = self.position.skipped.get(message.sender, 0) + 1

    def processed(self) -> dict[str, int]:
        """The batches from each source that were handed out whole."""
        return {source: count - self.position.skipped.get(source, 0) for source, count in self.position.taken.items()}

    def fetch(self, request: RowRequest) -> Iterator[bytearray]:
        """Rows of one of the source's pieces, apart from the stream."""
        size = self._order.batch_size
        starts = range(request.start, request.stop, size)[request.first :: request.step]
        for first in range(0, len(starts), self._backlog):
            ranges = [(start, min(start + size, request.stop)) for start in starts[first : first + self._backlog]]
            untyped.send(self._phase, request.source, "request", request="rows", kind=request.piece, ranges=ranges)
            for _ in ranges:
                yield untyped.take(self._phase, "held", request.source).payload

    def close(self) -> None:
        """Stop the sources, and count the batches that were on their way."""
        for source in self._open:
            untyped.send(self._phase, source, "request", request="stop")
        while self._open:
            self._count_arrival(untyped.take(self._phase, "batch"))

    def _take(self) -> Batch | None:
        while self.position.is_stepwise and self._peek():
            turn_before = self.position.turn
            self.await_turn(self._next_part()[0])
            if self.position.turn == turn_before:  # or the wait made it skip batches
                break
        message = self._peek()
        if not message:
            self.is_inside_pass = False
            return None
        payload = self._take_part(message)
        self.latest, self.is_inside_pass = message, True
        self.handed_out += 1
        self.latest_rows = len(payload) // self._row_bytes
        self.rows_read += self.latest_rows
        return self.decode(payload)

    def _next_part(self) -> tuple[int, slice]:
        """The turn and the rows of what is handed out next."""
        assert self._ahead
        rows, taken, part = len(self._ahead.payload) // self._row_bytes, self.batches_taken, self.position.part
        if self._turns == self._batches:
            return taken + 1, slice(0, rows)
        start, end = (-(-count * self._turns // self._batches) for count in (taken, taken + 1))
        parts = max(1, min(end - start, rows // self.least_part)) if self.least_part else 1
        turn = start - (-(part + 1) * (end - start) // parts)
        # Nobody waits for its first batch, since only then does a task show how it reads.
        return turn if taken or part else 1, slice(part * rows // parts, (part + 1) * rows // parts)

    def _take_part(self, message: Message) -> bytearray:
        position = self.position
        position.turn, rows = self._next_part()
        if rows.stop * self._row_bytes < len(message.payload):
            position.part += 1
        else:
            self._ahead, position.part = None, 0
            position.taken[message.sender] = position.taken.get(message.sender, 0) + 1
            if self._order.team.is_pooled:
                self.numbers.setdefault(message.sender, []).append(message.fields["number"])
            if not rows.start:
                return message.payload
        return message.payload[rows.start * self._row_bytes : rows.stop * self._row_bytes]

    def _peek(self) -> Message | None:
        if self._ending.has_fired:
            return None
        is_pooled = self._order.team.is_pooled
        while self._ahead is None and self._open:
            source = None if is_pooled else next(self._sources, None)
            if not is_pooled and source is None:
                break
            if not is_pooled and source not in self._open:
                continue  # a batch never came, which the main server's count will show
            message = untyped.take(self._phase, "batch", source)
            if self._count_arrival(message):
                self._ahead = message
                if is_pooled or self.received[message.sender] % (self._backlog // 2) == 0:
                    untyped.send(
                        self._phase, message.sender, "request", request="more", taken=self.received[message.sender]
                    )
        return self._ahead

    def _count_arrival(self, message: Message) -> bool:
        """Returns whether it is a batch, and not the empty one that ends a lane."""
        if message.payload:
            self.received[message.sender] += 1
        else:
            self._open.remove(message.sender)
        return bool(message.payload)
