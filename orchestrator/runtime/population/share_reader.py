"""A participant's batches, cut from its share in the order in which a source would send them to a member."""

import functools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.domain.schedule import participant_seed, shuffled
from orchestrator.protocol.orders import MemberOrder, TeamOrder
from orchestrator.protocol.population import Drawn
from orchestrator.protocol.saved_state import Position
from orchestrator.protocol.streaming import BatchHeader, backlog
from orchestrator.runtime.population.shares import Shares
from orchestrator.runtime.worker.ending import Ending
from orchestrator.runtime.worker.lanes import Lanes, RawBatch
from orchestrator.runtime.worker.reader import RoundReader

_shuffled = functools.lru_cache(maxsize=1)(shuffled)  # A large share is read in many steps.


class Cut(NamedTuple):
    """A batch of a participant's."""

    own_pass: int
    place: int  # in that pass
    positions: Sequence[int]  # of its rows in the share


def cuts(team: TeamOrder, number: int, batches: range) -> Iterator[Cut]:
    """`batches` count through all of the participant's passes."""
    population = team.population
    assert population
    rows, size = range(population.shares[number]), population.batch_size
    seed, in_pass = participant_seed(team.seed, team.phase.name, number), population.batches_in_pass(number)
    for batch in batches:
        own_pass, place = divmod(batch, in_pass)
        order = _shuffled(rows, f"{seed}/{own_pass}") if team.phase.data.shuffle else rows
        yield Cut(own_pass, place, order[place * size : (place + 1) * size])


class ShareReader(RoundReader):
    def __init__(self, lanes: Lanes, order: MemberOrder, ending: Ending, shares: Shares, drawn: Drawn) -> None:
        population = order.team.population
        assert population
        batches = population.batches_in_round(drawn.number)
        super().__init__(lanes, order, Position({population.source: drawn.rounds * batches}), ending, batches)
        self._shares, self._number, self._source = shares, drawn.number, population.source
        self._at_once = backlog(population.batch_size * self._row_bytes)
        self._cut: deque[RawBatch] = deque()

    def drop_rows(self) -> None:
        """Between its rounds."""
        self.latest = self.latest._replace(rows=bytearray())

    def _receive(self) -> RawBatch:
        if not self._cut:
            # A task that reads by epoch looks one batch beyond its round.
            self._read(max(1, min(self._at_once, self.batches_in_round - self.read_in_round)))
        return self._cut.popleft()

    def _read(self, count: int) -> None:
        batches = list(cuts(self._order.team, self._number, range(self.batches_taken, self.batches_taken + count)))
        rows = self._shares.read(self._number, [position for each in batches for position in each.positions])
        start = 0
        for own_pass, place, positions in batches:
            header = BatchHeader(len(positions) * self._row_bytes, own_pass, place)
            self._cut.append(RawBatch(self._source, header, rows[start : start + header.size]))
            start += header.size
