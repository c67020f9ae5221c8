"""A server that keeps each update of a round must have room for them. It refuses a round before anyone trains."""

import os
from collections.abc import Callable, Sequence

from orchestrator.domain.topology import Group
from orchestrator.runtime.aggregation.selector import Selector
from orchestrator.runtime.host import RuntimeFault

KRUM_BYTES = 32  # for each pair of updates: it holds four tables of 64-bit numbers at once


def most_bytes() -> int:
    """The other half is for the aggregate's copies, and for the device's other processes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class WithinMemory:
    """It looks at each draw, since the user's `select` may choose any number."""

    def __init__(self, selector: Selector, group: Group, update_bytes: Callable[[], int]) -> None:
        assert group.aggregate
        self._selector, self._update_bytes = selector, update_bytes
        self._group, self._aggregate = group.name, group.aggregate
        self._most_bytes = most_bytes()

    def select(self, finished_rounds: int, available: Sequence[int]) -> list[int]:
        drawn = self._selector.select(finished_rounds, available)
        needed = len(drawn) * self._update_bytes()
        if self._aggregate.type == "krum":
            needed += KRUM_BYTES * len(drawn) ** 2
        if needed > self._most_bytes:
            cause = f"{self._aggregate.type} needs {_gib(needed)} for the {len(drawn):,} updates of a round"
            limit = f"the server of {self._group} may use half of its device's memory, {_gib(self._most_bytes)}"
            fix = "Draw fewer in a round, put the server on a larger device, or use `aggregate: mean`"
            raise RuntimeFault(f"{cause}, and {limit}. {fix}.")
        return drawn


def _gib(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB"
