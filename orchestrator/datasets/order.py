"""The order that row ranges count in. It follows from the seed alone, so a result can be traced to its input row."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from orchestrator.formats.flow import Data, Skew

Rows = NDArray[np.int64]
_DRAWS = 200


class Order:
    def __init__(
        self, rows: int, data: Data, seed: int, labels: Callable[[], NDArray[np.float32]] | None = None
    ) -> None:
        """`labels` gives every row's class, which only a skewed split needs."""
        self._seed = seed
        self._rows = self._chance().permutation(rows) if data.is_mixed else None
        self.shares: list[tuple[int, int]] = []  # of a skewed split; none if some stream would get no row
        if data.skew and labels and self._rows is not None:
            self._skew(self._rows[: data.skew.rows], data.skew, labels())

    def rows(self, start: int, stop: int, shuffled: bool = False) -> Rows:
        rows = np.arange(start, stop) if self._rows is None else self._rows[start:stop]
        return rows[self._chance(start + 1).permutation(len(rows))] if shuffled else rows

    def _chance(self, salt: int = 0) -> np.random.RandomState:
        # NumPy promises that RandomState, unlike Generator, gives the same numbers in every release.
        return np.random.RandomState([*divmod(self._seed, 2**32), salt % 2**32])

    def _skew(self, rows: Rows, skew: Skew, labels: NDArray[np.float32]) -> None:
        """Each class is split among the streams in shares drawn from a Dirichlet distribution."""
        classes, chance = labels[rows].astype(np.int64), self._chance(-1)
        sizes = np.bincount(classes)
        for _ in range(_DRAWS):
            shares = np.nan_to_num(chance.dirichlet([skew.alpha] * skew.parts, len(sizes)), nan=1 / skew.parts)
            counts = np.diff(np.rint(shares.cumsum(axis=1) * sizes[:, None]).astype(np.int64), prepend=0)
            if counts.sum(axis=0).all():
                owners = np.empty(len(rows), np.int64)
                owners[np.argsort(classes, kind="stable")] = np.repeat(
                    np.tile(range(skew.parts), len(sizes)), counts.ravel()
                )
                rows[:] = rows[np.argsort(owners, kind="stable")]
                self.shares = list(itertools.pairwise([0, *counts.sum(axis=0).cumsum().tolist()]))
                return
