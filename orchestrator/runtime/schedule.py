"""Which worker gets which batch, and in what order. It depends only on the seed, never on timing."""

import functools
import heapq
import itertools
import random
from array import array
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Schedule:
    policy: str
    targets: int
    batches: int  # in one epoch
    epochs: int
    shuffle: bool
    seed: str

    def lane(self, target: int) -> Iterator[tuple[int, int]]:
        """The epoch and index of each batch for one worker. Lanes are independent, so none waits for another."""
        for epoch in range(self.epochs):
            for index in self._deal(epoch)[target]:
                yield epoch, index

    def pool(self, targets: list[int]) -> Iterator[tuple[int, int]]:
        """The batches of several lanes, in the order in which they were dealt."""
        for epoch in range(self.epochs):
            turns = itertools.zip_longest(*(self._deal(epoch)[target] for target in targets))
            yield from ((epoch, index) for turn in turns for index in turn if index is not None)

    def counts(self) -> list[int]:
        total = self.batches * self.epochs
        if self.policy == "casting":
            return [total] * self.targets
        if self.policy == "round_robin":
            return [len(range(target, total, self.targets)) for target in range(self.targets)]
        shares = (self._deal(epoch) for epoch in range(self.epochs))
        return [sum(sizes) for sizes in zip(*([len(share) for share in epoch] for epoch in shares), strict=True)]

    @functools.lru_cache(maxsize=4)  # noqa: B019 - the lanes pass through an epoch at about the same time
    def _deal(self, epoch: int) -> "list[array[int]]":
        chance = random.Random(f"{self.seed}/{epoch}")
        order = array("L", range(self.batches))
        if self.shuffle:
            chance.shuffle(order)
        if self.policy == "casting":
            return [order] * self.targets
        if self.policy == "round_robin":
            turn = epoch * self.batches  # the turn carries over between epochs
            return [order[(target - turn) % self.targets :: self.targets] for target in range(self.targets)]
        shares = [array("L") for _ in range(self.targets)]
        for index in order:
            shares[chance.randrange(self.targets)].append(index)
        return shares


def interleave(counts: dict[str, int]) -> Iterator[str]:
    """The order in which a worker takes batches from its sources: evenly mixed, and the same in every run."""

    def turns(source: str, count: int) -> Iterator[tuple[float, str]]:
        return (((taken + 1) / count, source) for taken in range(count))

    return (source for _, source in heapq.merge(*(turns(*item) for item in counts.items())))
