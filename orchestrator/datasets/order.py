"""The order that row ranges count in. It follows from the seed alone, so a result can be traced to its input row."""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from orchestrator.domain.experiment import Data, SetAside, Skew

Rows = NDArray[np.int64]
_DRAWS = 200  # of a skewed split, to find one in which every share has a row
_FOR_SKEW, _FOR_VALIDATION = -1, -2  # salts that no stream's shuffle has


class Order:
    def __init__(
        self, rows: int, data: Data, seed: int, labels: Callable[[], NDArray[np.float32]] | None = None
    ) -> None:
        """`labels` gives every row's class, which only a skewed split needs."""
        self._seed = seed
        self._data = data
        self._rows: Rows | None = None
        if data.is_mixed:
            mixed = rows if data.overlap is None else data.training_stop(rows)
            self._rows = np.concatenate([self._generator().permutation(mixed), np.arange(mixed, rows)])
        self.validation: Rows = np.empty(0, np.int64)  # the rows that are set aside
        self._is_left_out: NDArray[np.bool_] | None = None
        if data.set_aside:
            self._set_aside(rows, data.set_aside)
        self.shares: list[tuple[int, int]] = []  # of a skewed split; none if some share would get no row
        if data.skew and labels and self._rows is not None:
            self._skew(self._rows[: data.skew.rows], data.skew, labels())

    def rows(self, start: int, stop: int, shuffled: bool = False, in_file_order: bool = False) -> Rows:
        """Without those that are set aside."""
        rows = self._kept(np.arange(start, stop) if self._rows is None else self._rows[start:stop])
        if in_file_order:
            return np.sort(rows)
        return rows[self._generator(start + 1).permutation(len(rows))] if shuffled else rows

    def _kept(self, rows: Rows) -> Rows:
        return rows if self._is_left_out is None else rows[~self._is_left_out[rows]]

    def _generator(self, salt: int = 0) -> np.random.RandomState:
        # NumPy promises that RandomState, unlike Generator, gives the same numbers in every release.
        return np.random.RandomState([*divmod(self._seed, 2**32), salt % 2**32])

    def _set_aside(self, total: int, settings: SetAside) -> None:
        """They are chosen as rows of the file, so they are the same under any split and in every phase."""
        is_trained = np.zeros(total, bool)
        for start, stop in settings.ranges:
            is_trained[self.rows(start, min(stop, total))] = True
        candidates = np.flatnonzero(is_trained)
        overlap = self._data.overlap
        count = min(len(candidates), max(1, round(len(candidates) * settings.share)))
        is_left_out = np.zeros(total, bool)
        if overlap is None:
            chosen = self._generator(_FOR_VALIDATION).permutation(len(candidates))[:count]
            self.validation = np.sort(candidates[chosen])
        elif count:  # A series is validated on its end, after a gap that no window spans.
            self.validation = candidates[-count:]
            is_left_out[max(0, self.validation[0] - overlap) : self.validation[0]] = True
        is_left_out[self.validation] = True
        self._is_left_out = is_left_out

    def _skew(self, rows: Rows, skew: Skew, labels: NDArray[np.float32]) -> None:
        """Each class is split among the shares in proportions drawn from a Dirichlet distribution."""
        kept = self._kept(rows).copy()
        classes = labels[kept].astype(np.int64)
        generator = self._generator(_FOR_SKEW)
        sizes = np.bincount(classes)
        for _ in range(_DRAWS):
            shares = np.nan_to_num(generator.dirichlet([skew.alpha] * skew.parts, len(sizes)), nan=1 / skew.parts)
            counts = np.diff(np.rint(shares.cumsum(axis=1) * sizes[:, None]).astype(np.int64), prepend=0)
            share_sizes = counts.sum(axis=0)  # `counts` has a row for each class, and a column for each share.
            if not share_sizes.all():
                continue
            owners = np.empty(len(kept), np.int64)
            by_class = np.repeat(np.tile(range(skew.parts), len(sizes)), counts.ravel())
            owners[np.argsort(classes, kind="stable")] = by_class
            order = np.argsort(owners, kind="stable") if self._data.shuffle else np.lexsort((kept, owners))
            rows[:] = np.concatenate([kept[order], np.setdiff1d(rows, kept)])
            self.shares = list(itertools.pairwise([0, *share_sizes.cumsum().tolist()]))
            return
