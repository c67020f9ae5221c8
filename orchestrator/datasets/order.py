"""The order that row ranges count in. It follows from the seed alone, so a result can be traced to its input row."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets import splits
from orchestrator.domain.experiment import Data, SetAside, Split

Rows = NDArray[np.int64]
_FOR_SPLIT, _FOR_VALIDATION, _FOR_OWN_HOLDOUT = -1, -2, -3  # salts that no stream's shuffle has


class Order:
    def __init__(self, rows: int, data: Data, seed: int, keys: Callable[[], Rows] | None = None) -> None:
        """`keys` gives every row's class or id, if the split goes by that. Raises SplitError."""
        self._seed = seed
        self._data = data
        self._rows: Rows | None = None
        if data.is_mixed:
            mixed = rows if data.overlap is None else data.training_stop(rows)
            self._rows = np.concatenate([self._generator().permutation(mixed), np.arange(mixed, rows)])
            if data.spared:  # They move from the holdout to the end of the training rows.
                held = self._rows[data.training_stop(rows) - len(data.spared) :]
                held[:] = held[np.argsort(~np.isin(held, data.spared), kind="stable")]
        self.validation: Rows = np.empty(0, np.int64)  # the rows that are set aside
        self._is_left_out: NDArray[np.bool_] | None = None
        if data.set_aside:
            self._set_aside(rows, data.set_aside)
        self.sizes: list[int] = []  # of a split's shares
        self.own_sizes: list[int] = []  # of what each holds out
        if data.split:
            self._rows = np.arange(rows) if self._rows is None else self._rows
            self._split(self._rows[: data.split.rows], data.split, keys)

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
            self.validation = np.setdiff1d(candidates[chosen], np.array(settings.spared, np.int64))
        elif count:  # A series is validated on its end, after a gap that no window spans.
            self.validation = candidates[-count:]
            is_left_out[max(0, self.validation[0] - overlap) : self.validation[0]] = True
        is_left_out[self.validation] = True
        self._is_left_out = is_left_out

    def _split(self, rows: Rows, split: Split, keys: Callable[[], Rows] | None) -> None:
        """Reorders `rows`: each share in turn, then what each holds out, then those that are set aside."""
        kept = self.rows(0, len(rows), shuffled=split.is_even and self._data.shuffle)
        if split.is_even and not self._data.shuffle:
            kept = np.sort(kept)
        splits.require_rows(len(kept), split.parts)
        owners = self._owners(kept, split, keys)
        if split.holdout:
            owners += split.parts * splits.hold_out(owners, split.holdout, self._generator(_FOR_OWN_HOLDOUT))
        order = np.argsort(owners, kind="stable") if self._data.shuffle else np.lexsort((kept, owners))
        set_aside = rows[:0] if self._is_left_out is None else np.sort(rows[self._is_left_out[rows]])
        rows[:] = np.concatenate([kept[order], set_aside])
        sizes = np.bincount(owners, minlength=2 * split.parts if split.holdout else split.parts).tolist()
        self.sizes, self.own_sizes = sizes[: split.parts], sizes[split.parts :]

    def _owners(self, kept: Rows, split: Split, keys: Callable[[], Rows] | None) -> Rows:
        if split.is_even:
            return splits.evenly(len(kept), split.parts)
        assert keys
        if split.by:
            return keys()[kept]
        classes = keys()[kept]
        if split.shards:
            return splits.by_shards(classes, split.parts, split.shards, self._generator(_FOR_SPLIT))
        assert split.alpha
        return splits.by_dirichlet(classes, split.parts, split.alpha, self._generator(_FOR_SPLIT))
