"""A worker's way to its participants' rows: the source's piece if it is on this device, or else the source itself."""

import bisect
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from orchestrator.protocol import streaming
from orchestrator.protocol.population import Population
from orchestrator.runtime.row_file import RowFile
from orchestrator.runtime.transport.roles import Membership

BULK_BYTES = 16 << 20  # It asks for this much at once. A larger share is never held whole.
CACHE_BYTES = 256 << 20

Rows = bytes | bytearray


class Shares:
    def __init__(self, population: Population, row_bytes: int) -> None:
        self._population, self._row_bytes = population, row_bytes
        self._latest: tuple[int, Rows] | None = None

    def expect(self, numbers: list[int]) -> None:
        """These are read next, in this rising order."""

    def read(self, number: int, positions: Sequence[int]) -> bytearray:
        """A copy of the rows at these positions in the participant's share."""
        if self._size(number) > BULK_BYTES:
            start = self._population.rows(number).start
            return bytearray(self._scattered([start + position for position in positions]))
        if not self._latest or self._latest[0] != number:
            self._latest = number, self._whole(number)
        rows = np.frombuffer(self._latest[1], np.uint8).reshape(-1, self._row_bytes)
        return bytearray(rows.take(positions, axis=0).data)

    def _size(self, number: int) -> int:
        return self._population.shares[number] * self._row_bytes

    def _whole(self, number: int) -> Rows:
        raise NotImplementedError

    def _scattered(self, rows: list[int]) -> Rows:
        raise NotImplementedError


class LocalShares(Shares):
    def __init__(self, population: Population, row_bytes: int, file: RowFile) -> None:
        super().__init__(population, row_bytes)
        self._file = file

    def _whole(self, number: int) -> Rows:
        return self._file.read(self._population.rows(number))

    def _scattered(self, rows: list[int]) -> Rows:
        return self._file.read(rows)


class RemoteShares(Shares):
    """It keeps the shares that it has used last."""

    def __init__(self, population: Population, row_bytes: int, conversation: Membership) -> None:
        super().__init__(population, row_bytes)
        self._conversation = conversation
        self._cache: OrderedDict[int, Rows] = OrderedDict()
        self._cached_bytes = 0
        self._expected: list[int] = []

    def expect(self, numbers: list[int]) -> None:
        self._expected = numbers

    def _whole(self, number: int) -> Rows:
        if number not in self._cache:
            self._fetch(self._missing_from(number))
        self._cache.move_to_end(number)
        return self._cache[number]

    def _scattered(self, rows: list[int]) -> Rows:
        return self._ask([(row, row + 1) for row in rows])

    def _missing_from(self, first: int) -> list[int]:
        """With those that follow, so that a round waits for the source only once."""
        missing, size = [first], self._size(first)
        for place in range(bisect.bisect(self._expected, first), len(self._expected)):
            number = self._expected[place]
            if number not in self._cache:
                size += self._size(number)
                if size > BULK_BYTES:
                    break
                missing.append(number)
        return missing

    def _fetch(self, numbers: list[int]) -> None:
        content = self._ask([(rows.start, rows.stop) for rows in map(self._population.rows, numbers)])
        self._cached_bytes += len(content)
        while self._cached_bytes > CACHE_BYTES:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1])
        start = 0
        for number in numbers:
            self._cache[number] = content[start : start + self._size(number)]
            start += self._size(number)

    def _ask(self, ranges: list[tuple[int, int]]) -> bytearray:
        source = self._population.source
        self._conversation.send(source, streaming.FetchRows("training", ranges, is_joined=True))
        return self._conversation.take(streaming.FetchedRows, source).payload
