"""Which worker gets which rows, in which batches and in what order. It depends only on the seed, never on timing."""

import functools
import heapq
import itertools
import math
import random
import weakref
from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

ENDLESS = 1 << 30  # epochs, for a lane whose worker says when it has had enough
RECENT_ORDERS, RECENT_ROWS = 64, 1 << 20  # the most that a source keeps of orders that no lane is in


def participant_seed(seed: int, phase: str, number: int) -> str:
    """What a participant draws by in a phase with rounds, whichever worker runs it and whichever source feeds it."""
    return f"{seed}/{phase}/participant {number}"


def shuffled(rows: range, seed: str) -> "array[int]":
    order = array("I", rows)
    random.Random(seed).shuffle(order)
    return order


class Slot(NamedTuple):
    """A batch, by its place in an epoch."""

    epoch: int
    batch: int
    target: int


@dataclass(frozen=True)
class Schedule:
    """The policy deals each epoch's batches to the targets, unless each target keeps a share of the rows."""

    policy: str
    targets: int
    rows: int
    batch_size: int
    epochs: int
    shuffle: bool
    seed: str
    shares: tuple[tuple[int, int], ...] = ()  # each target's rows, from a start up to a stop
    own_seeds: tuple[str | None, ...] = ()  # of each of those targets, if it is a participant in rounds

    def lane(self, target: int) -> Iterator[Slot]:
        """The batches of one target. Lanes are independent, so none waits for another."""
        for epoch in range(self.epochs):
            for batch in self._batches(target, epoch):
                yield Slot(epoch, batch, target)

    def pool(self, targets: Sequence[int]) -> Iterator[Slot]:
        """The batches of several lanes, in the order in which they were dealt."""
        return heapq.merge(*map(self.lane, targets))

    def count(self, target: int, epochs: int | None = None) -> int:
        """A target's batches in the first so many epochs, or in all."""
        epochs = self.epochs if epochs is None else min(epochs, self.epochs)
        if self.shares or self.policy == "casting":
            return epochs * len(self._batches(target, 0))
        if self.policy == "round_robin":
            return len(range(target, epochs * self._batches_in_epoch, self.targets))
        return _random_counts(self, epochs)[target]

    def share(self, target: int) -> range:
        """The rows that a target's batches are cut from."""
        return range(*self.shares[target]) if self.shares else range(self.rows)

    def seed_of(self, target: int, epoch: int) -> str:
        """For the order of a target's rows."""
        if self.own_seeds and self.own_seeds[target]:
            return f"{self.own_seeds[target]}/{epoch}"
        return f"{self.seed}/{epoch}/{self.share(target).start}"

    @property
    def _batches_in_epoch(self) -> int:
        return math.ceil(self.rows / self.batch_size)

    def _batches(self, target: int, epoch: int) -> Sequence[int]:
        if self.shares or self.policy == "casting":
            return range(math.ceil(len(self.share(target)) / self.batch_size))
        if self.policy == "round_robin":
            dealt_before = epoch * self._batches_in_epoch  # the turn carries over between epochs
            return range((target - dealt_before) % self.targets, self._batches_in_epoch, self.targets)
        return _deal_at_random(self, epoch)[target]


@functools.lru_cache(maxsize=4)  # the lanes pass through an epoch at about the same time
def _deal_at_random(schedule: Schedule, epoch: int) -> "list[array[int]]":
    generator = random.Random(f"{schedule.seed}/{epoch}/deal")
    lanes = [array("I") for _ in range(schedule.targets)]
    for batch in range(math.ceil(schedule.rows / schedule.batch_size)):
        lanes[generator.randrange(schedule.targets)].append(batch)
    return lanes


@functools.lru_cache(maxsize=4)
def _random_counts(schedule: Schedule, epochs: int) -> list[int]:
    counts = [0] * schedule.targets
    for epoch in range(epochs):
        for target, lane in enumerate(_deal_at_random(schedule, epoch)):
            counts[target] += len(lane)
    return counts


class RowOrders:
    """Each epoch's order of the rows. Lanes in the same epoch share one, which is freed when the last has left it."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self._orders: weakref.WeakValueDictionary[tuple[int, int], array[int]] = weakref.WeakValueDictionary()
        self._in_use: dict[int, array[int]] = {}
        # Lanes drift apart by several short epochs, and each would shuffle again what another has left.
        self._recent: deque[array[int]] = deque(maxlen=min(RECENT_ORDERS, RECENT_ROWS // max(1, schedule.rows)))

    def rows(self, slot: Slot) -> Sequence[int]:
        schedule, share = self._schedule, self._schedule.share(slot.target)
        batch = slice(slot.batch * schedule.batch_size, (slot.batch + 1) * schedule.batch_size)
        if not schedule.shuffle:
            return share[batch]
        order = self._orders.get((share.start, slot.epoch))
        if order is None:
            order = self._orders[share.start, slot.epoch] = shuffled(share, schedule.seed_of(slot.target, slot.epoch))
            self._recent.append(order)
        self._in_use[slot.target] = order
        return order[batch]


def interleave(counts: dict[str, int]) -> Iterator[str]:
    """The order in which a worker takes batches from its sources: evenly mixed, and the same in every run."""

    def turns(source: str, count: int) -> Iterator[tuple[float, str]]:
        return (((taken + 1) / count, source) for taken in range(count))

    return (source for _, source in heapq.merge(*itertools.starmap(turns, counts.items())))
