"""A worker's batches, and its place among them.

Members with rows of their own must get through them together, or training would end on the largest member's alone. So
a phase has as many turns as the largest member has batches, and every other member's batches are spread evenly over
those turns.
"""

from collections.abc import Callable, Iterator

from orchestrator.domain.arithmetic import divide_up
from orchestrator.protocol.orders import MemberOrder
from orchestrator.protocol.saved_state import Position
from orchestrator.protocol.streaming import BatchHeader
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.worker.ending import Ending
from orchestrator.runtime.worker.lanes import Lanes, RawBatch


class Reader:
    """Iterating gives the batches of all epochs. A loop that is left can be taken up again where it was."""

    decode: Callable[[bytearray], Batch]

    def __init__(self, lanes: Lanes, order: MemberOrder, position: Position, ending: Ending) -> None:
        self._order, self._ending = order, ending
        self.position = position
        self.lanes = lanes
        self.pool_numbers: dict[str, list[int]] = {}  # of the batches taken from a pool since the last checkpoint
        self.latest = RawBatch("", BatchHeader(), bytearray())
        self.handed_out = 0  # batches and parts, since the start or a resume
        self.rows_read = 0
        self.latest_rows = 0
        self.least_part: int | None = None  # If it is set, a batch is cut into parts of at least this many rows.
        self.await_turn: Callable[[int], None] = lambda turn: None
        self.is_inside_pass = False
        self._row_bytes = order.team.phase.data.row_bytes
        self._batches = sum(order.counts.values())
        self._turns = order.team.turns if order.team.is_paced else self._batches
        self._ahead: RawBatch | None = None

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
    def batches_skipped(self) -> int:
        return sum(self.position.skipped.values())

    @property
    def has_more(self) -> bool:
        if self._ending.has_fired:
            return False
        return bool(self.lanes.open) if self._order.team.is_pooled else self.batches_taken < self._batches

    @property
    def epoch(self) -> int:
        """The team's epoch that the latest batch counts towards."""
        return self.latest.header.epoch

    @property
    def is_in_last_epoch(self) -> bool:
        return self.latest.header.is_in_last_epoch

    def epochs_from(self, first: int) -> Iterator[int]:
        """The epochs that are left. One that was skipped whole is not among them."""
        if self.batches_skipped and not self.handed_out:
            upcoming = self._peek()
            first = max(first, upcoming.header.epoch) if upcoming else self._order.team.epochs
        for epoch in range(first, self._order.team.epochs):
            if not self._ending.has_fired:
                yield epoch

    def through(self, epoch: int) -> Iterator[Batch]:
        while (upcoming := self._peek()) and upcoming.header.epoch <= epoch and (batch := self._take()):
            yield batch
        self.is_inside_pass = False

    def note_update(self) -> None:
        """A task that updates once in a pass is in step with the others already, so it need not wait for turns."""
        self.position.is_stepwise = self.is_inside_pass

    def skip_through(self, turn: int) -> None:
        skipped = self.position.skipped
        while (upcoming := self._peek()) and self._next_part(upcoming)[0] <= turn:
            self._take_part(upcoming)
            if self._ahead is None:
                skipped[upcoming.source] = skipped.get(upcoming.source, 0) + 1

    def _take(self) -> Batch | None:
        upcoming = self._await_next()
        if not upcoming:
            self.is_inside_pass = False
            return None
        rows = self._take_part(upcoming)
        self.latest = upcoming
        self.is_inside_pass = True
        self.handed_out += 1
        self.latest_rows = len(rows) // self._row_bytes
        self.rows_read += self.latest_rows
        return self.decode(rows)

    def _await_next(self) -> RawBatch | None:
        """The next batch, once it is its turn."""
        while self.position.is_stepwise and (upcoming := self._peek()):
            turn_before = self.position.turn
            self.await_turn(self._next_part(upcoming)[0])
            if self.position.turn == turn_before:  # Otherwise the wait made it skip batches.
                break
        return self._peek()

    def _next_part(self, upcoming: RawBatch) -> tuple[int, slice]:
        """The turn and the rows of what is handed out next."""
        rows = len(upcoming.rows) // self._row_bytes
        taken, part = self.batches_taken, self.position.part
        if self._turns == self._batches:
            return taken + 1, slice(0, rows)
        start = divide_up(taken * self._turns, self._batches)
        span = divide_up((taken + 1) * self._turns, self._batches) - start
        parts = max(1, min(span, rows // self.least_part)) if self.least_part else 1
        turn = start + divide_up((part + 1) * span, parts)
        if not taken and not part:
            turn = 1  # Nobody waits for its first batch, since only then does a task show how it reads.
        return turn, slice(part * rows // parts, (part + 1) * rows // parts)

    def _take_part(self, upcoming: RawBatch) -> bytearray:
        position = self.position
        position.turn, rows = self._next_part(upcoming)
        if rows.stop * self._row_bytes < len(upcoming.rows):
            position.part += 1
        else:
            self._ahead = None
            position.part = 0
            position.taken[upcoming.source] = position.taken.get(upcoming.source, 0) + 1
            if self._order.team.is_pooled:
                self.pool_numbers.setdefault(upcoming.source, []).append(upcoming.header.number)
            if not rows.start:
                return upcoming.rows
        return upcoming.rows[rows.start * self._row_bytes : rows.stop * self._row_bytes]

    def _peek(self) -> RawBatch | None:
        if self._ending.has_fired:
            return None
        self._ahead = self._ahead or self._receive()
        return self._ahead

    def _receive(self) -> RawBatch | None:
        return self.lanes.receive()


class RoundReader(Reader):
    """A member's lanes have no end. It reads on in them for each round that it is drawn for.

    A round ends only when the task asks for a batch beyond it, so all that the task does after a step is in the update.
    """

    def __init__(
        self, lanes: Lanes, order: MemberOrder, position: Position, ending: Ending, batches_in_round: int
    ) -> None:
        super().__init__(lanes, order, position, ending)
        assert order.team.rounds
        self._plan, self.batches_in_round = order.team.rounds, batches_in_round
        self.end_round: Callable[[], None] = lambda: None  # It returns once the next round, if any, has started.
        self._round: int | None = None
        self._first_batch = 0  # of that round
        self._is_over = not self.batches_in_round

    def start_round(self, number: int) -> None:
        self._round, self._first_batch = number, self.batches_taken
        self.position.turn = number * self._plan.turns_in_round

    def stop(self) -> None:
        self._round, self._is_over = None, True

    @property
    def rounds_read(self) -> int:
        return self.batches_taken // self.batches_in_round

    @property
    def read_in_round(self) -> int:
        return 0 if self._round is None else self.batches_taken - self._first_batch

    @property
    def has_more(self) -> bool:
        return not (self._is_over or self._ending.has_fired)

    @property
    def epoch(self) -> int:
        return self._plan.epoch_of(self.position.turn)

    @property
    def is_in_last_epoch(self) -> bool:
        return self.epoch == self._order.team.epochs - 1

    def epochs_from(self, first: int) -> Iterator[int]:
        """The member's own passes over its rows."""
        while upcoming := self._await_next():
            taken = self.batches_taken
            yield upcoming.header.epoch
            if self.batches_taken == taken:  # The task reads none of it, and would be offered it for ever.
                return

    def _await_next(self) -> RawBatch | None:
        if self._round is not None and self.read_in_round == self.batches_in_round and self.has_more:
            self.end_round()
        return self._peek() if self._round is not None else None

    def _next_part(self, upcoming: RawBatch) -> tuple[int, slice]:
        turn = self._plan.turn_of(self._round or 0, self.read_in_round, self.batches_in_round)
        return turn, slice(0, len(upcoming.rows) // self._row_bytes)
