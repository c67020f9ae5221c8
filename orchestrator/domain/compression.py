"""How a group shortens its updates and weights, and how many bytes that leaves."""

import math
from dataclasses import dataclass

from orchestrator.domain.arithmetic import divide_up

WORD = 8  # bytes. An encoded tensor is a whole number of these, so that it is aligned in any message.
BLOCK = 256  # numbers that share a scale under int8


@dataclass(frozen=True)
class Compression:
    type: str  # float16, int8 or top_k
    share: float = 1.0  # of a tensor's numbers that are sent each time

    def kept(self, count: int) -> int:
        return min(count, max(1, math.ceil(round(self.share * count, 6))))

    def part_words(self, count: int, shards: int) -> int:
        """Of each shard's part of a tensor with `count` numbers. The first word is the part's length."""
        longest = divide_up(count, shards)
        if self.type == "float16":
            size = 4 + 2 * longest
        elif self.type == "int8":
            size = 4 * divide_up(longest, BLOCK) + longest
        else:
            size = 8 * self.kept(longest)
        return 1 + divide_up(size, WORD)

    def encoded_bytes(self, count: int, shards: int) -> int:
        return WORD * shards * self.part_words(count, shards)
