"""A worker's cache of the rows that it gets from a source on another device."""

import random

import pytest

from orchestrator.protocol.message import Received
from orchestrator.protocol.population import Population
from orchestrator.runtime.population import shares

SIZES = (3, 1, 40, 5, 2, 6, 4, 1, 7)  # A row is one byte, which is its number. The third is too large to be held.


class Source:
    def __init__(self):
        self.requests = []

    def send(self, peer, request):
        self.requests.append([row for start, stop in request.ranges for row in range(start, stop)])

    def take(self, kind, sender):
        return Received(sender, kind(), bytearray(self.requests[-1]))


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(shares, "BULK_BYTES", 12)
    monkeypatch.setattr(shares, "CACHE_BYTES", 20)
    source = Source()
    return shares.RemoteShares(Population("s", SIZES, 2, 1, 10, has_homes=False), 1, source), source


def test_it_gives_the_right_rows_and_stays_within_its_bound(remote):
    (rows, source), chance = remote, random.Random(0)
    for _ in range(50):
        cohort = sorted(chance.sample(range(len(SIZES)), 4))
        rows.expect(cohort)
        for number in cohort:
            positions = chance.choices(range(SIZES[number]), k=3)
            assert list(rows.read(number, positions)) == [sum(SIZES[:number]) + each for each in positions]
            assert sum(map(len, rows._cache.values())) <= 20
    assert max(map(len, source.requests)) <= 12


def test_a_round_asks_once_and_only_for_what_it_lacks(remote):
    rows, source = remote
    for cohort in ([0, 1, 4], [1, 3, 4, 7]):
        rows.expect(cohort)
        for number in cohort:
            rows.read(number, [0])
    assert source.requests == [[0, 1, 2, 3, 49, 50], [44, 45, 46, 47, 48, 61]]
