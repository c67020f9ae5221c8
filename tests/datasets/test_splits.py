"""The ways to split rows into shares, on drawn sizes and labels."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from orchestrator.datasets.order import Order
from orchestrator.domain.experiment import Data, SetAside, Split


def split_up(labels, parts, seed=0, data_holdout=None, shuffle=True, set_aside=None, **how):
    """The order, each share's trained rows, and each share's held-out rows."""
    total = len(labels)
    split = Split(parts, total - round(total * (data_holdout or 0)), **how)
    is_mixed = bool(data_holdout) or not split.is_even
    data = Data("", 1, 1, (), (), data_holdout, shuffle, total, is_mixed, split, set_aside=set_aside)
    order = Order(total, data, seed, lambda: labels)
    ends = np.cumsum(order.sizes + order.own_sizes)
    cut = np.split(order.rows(0, ends[-1]), ends[:-1])
    return order, cut[:parts], cut[parts:]


@given(
    st.lists(st.integers(0, 4), min_size=10, max_size=60).map(np.array),
    st.integers(1, 12),
    st.sampled_from([{}, {"alpha": 0.001}, {"alpha": 0.3}, {"alpha": 1e6}, {"shards": 1}, {"shards": 3}]),
    st.sampled_from([None, 0.01, 0.3, 0.99]),
    st.tuples(st.integers(0, 2**63 - 1), st.sampled_from([None, 0.2]), st.booleans(), st.booleans()),
)
def test_each_row_is_in_one_place_and_nobody_is_empty(labels, parts, how, own, settings):
    seed, holdout, shuffle, sets_aside = settings
    total = len(labels)
    stop = total - round(total * (holdout or 0))
    assume(parts * how.get("shards", 1) <= 0.8 * stop)
    set_aside = SetAside(((0, stop),)) if sets_aside else None
    order, trained, held = split_up(labels, parts, seed, holdout, shuffle, set_aside, holdout=own, **how)
    assert sorted(np.concatenate([*trained, *held, order.validation, order.rows(stop, total)])) == list(range(total))
    assert len(trained) == parts and all(map(len, trained))
    assert shuffle or all(rows.tolist() == sorted(rows) for rows in trained)
    if own:
        _, whole, _ = split_up(labels, parts, seed, holdout, shuffle, set_aside, **how)
        for share, kept, out in zip(whole, trained, held, strict=True):
            assert sorted(share) == sorted([*kept, *out])
            assert len(out) == min(len(share) - 1, max(1, round(len(share) * own)))


def test_shards_are_those_of_mcmahan():
    labels = np.arange(6000) % 10
    _, shares, _ = split_up(labels, 100, shards=2)
    counts = np.array([np.bincount(labels[rows], minlength=10) for rows in shares])
    assert (counts.sum(axis=1) == 60).all() and set(counts.ravel()) == {0, 30, 60}
    # Dealt at random, a tenth or so get both shards from one class, and many pairs of classes occur.
    assert 2 <= (counts == 60).sum() <= 20 and len({tuple(row) for row in counts}) > 30


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_dirichlet_proportions_have_the_distributions_variance(alpha):
    labels, parts = np.arange(40_000) % 100, 8
    _, shares, _ = split_up(labels, parts, alpha=alpha)
    proportions = np.array([np.bincount(labels[rows], minlength=100) for rows in shares]) / 400
    assert proportions.var() == pytest.approx((1 / parts) * (1 - 1 / parts) / (parts * alpha + 1), rel=0.15)


def test_a_tiny_alpha_never_deals_a_class_evenly():
    labels = np.arange(2000) % 100
    _, (first, _), _ = split_up(labels, 2, alpha=0.001)
    assert np.isin(np.bincount(labels[first], minlength=100), [0, 20]).sum() >= 98


def test_empty_shares_take_a_row_each_from_the_largest():
    labels = np.repeat([0, 1], [3000, 1000])
    _, shares, _ = split_up(labels, 3000, alpha=0.001)
    sizes = np.array([len(rows) for rows in shares])
    # A handful of shares were dealt all the rows, and the largest of them were levelled to fill the others.
    assert sizes.min() == 1 and (sizes > 1).sum() < 100 and (sizes >= sizes.max() - 1).sum() > 1
