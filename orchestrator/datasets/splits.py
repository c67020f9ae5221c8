"""The ways to split rows into shares. Each gives, for every row, the number of the share that owns it."""

import heapq

import numpy as np
from numpy.typing import NDArray

from orchestrator.datasets.problem import SplitError

Numbers = NDArray[np.int64]
DRAWS = 200  # of a Dirichlet split, to find one in which every share has a row
MOST_SHARES_TO_REDRAW = 100  # Among more, another draw would leave some share empty too.


def require_rows(rows: int, parts: int) -> None:
    if rows < parts:
        cause = f"{parts:,} participants need a row each, and there are only {rows:,} to train on"
        raise SplitError(cause, f"use at most {rows:,}, or more data")


def even_sizes(rows: int, parts: int) -> Numbers:
    return np.diff(rows * np.arange(parts + 1) // parts)


def evenly(rows: int, parts: int) -> Numbers:
    return np.repeat(np.arange(parts), even_sizes(rows, parts))


def by_shards(classes: Numbers, parts: int, shards_each: int, generator: np.random.RandomState) -> Numbers:
    """As in McMahan et al. 2017: sort by class, cut into shards of one size, and deal so many to each share."""
    shards = parts * shards_each
    if shards > len(classes):
        cause = f"{parts:,} shares of {shards_each:,} shards need {shards:,} rows, and there are {len(classes):,}"
        raise SplitError(cause, f"use {{shards: {len(classes) // parts}}} or fewer")
    owner_of_shard = generator.permutation(shards) // shards_each
    owners = np.empty(len(classes), np.int64)
    owners[np.argsort(classes, kind="stable")] = owner_of_shard[evenly(len(classes), shards)]
    return owners


def by_dirichlet(classes: Numbers, parts: int, alpha: float, generator: np.random.RandomState) -> Numbers:
    """Each class is split among the shares in proportions drawn from a Dirichlet distribution."""
    by_class = np.argsort(classes, kind="stable")
    class_sizes = np.bincount(classes)
    owners = np.empty(len(classes), np.int64)
    for _ in range(DRAWS if parts <= MOST_SHARES_TO_REDRAW else 1):
        owners[by_class] = np.concatenate([_deal_class(size, parts, alpha, generator) for size in class_sizes])
        if np.bincount(owners, minlength=parts).all():
            return owners
    return _with_none_empty(owners, parts)


def _deal_class(rows: int, parts: int, alpha: float, generator: np.random.RandomState) -> Numbers:
    proportions = generator.dirichlet(np.full(parts, alpha))
    if not np.isfinite(proportions).all():
        # Under a tiny alpha, all the weights may be too small for a float. One of them is then by far the largest.
        return np.full(rows, generator.randint(parts))
    return np.searchsorted(np.rint(proportions.cumsum() * rows), np.arange(rows), side="right")


def _with_none_empty(owners: Numbers, parts: int) -> Numbers:
    """Each empty share in turn takes the last row of the share that is then the largest."""
    sizes = np.bincount(owners, minlength=parts)
    by_share = np.argsort(owners, kind="stable")
    starts = sizes.cumsum() - sizes
    largest = [(-size, share) for share, size in enumerate(sizes.tolist()) if size]
    heapq.heapify(largest)
    for empty in np.flatnonzero(sizes == 0):
        size, giver = -largest[0][0], largest[0][1]
        owners[by_share[starts[giver] + size - 1]] = empty
        heapq.heapreplace(largest, (1 - size, giver))
    return owners


def hold_out(owners: Numbers, fraction: float, generator: np.random.RandomState) -> NDArray[np.bool_]:
    """Which rows their owners hold out. A share of two rows or more holds at least one out, and keeps at least one."""
    sizes = np.bincount(owners)
    held = np.minimum(np.maximum(np.rint(sizes * fraction), 1), sizes - 1)
    by_share = np.lexsort((generator.permutation(len(owners)), owners))
    place_in_share = np.arange(len(owners)) - np.repeat(sizes.cumsum() - sizes, sizes)
    is_held = np.empty(len(owners), bool)
    is_held[by_share] = place_in_share < np.repeat(held, sizes)
    return is_held
