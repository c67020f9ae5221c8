"""The arithmetic of the robust aggregates, and the state of a user's aggregate, without a cluster."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest


@pytest.fixture
def robust(torch, monkeypatch):
    from orchestrator.runtime.aggregation import robust

    monkeypatch.setattr(robust, "BLOCK_NUMBERS", 50)
    return robust


@pytest.mark.parametrize(("count", "size"), [(1, 3), (2, 1), (4, 131), (7, 64), (60, 5), (3, 0)])
def test_the_most_trimming_gives_numpys_median(torch, robust, count, size):
    rows = np.random.default_rng(count).normal(size=(count, size)).astype("f4")
    found = robust.trimmed_mean(list(torch.tensor(rows)), (count - 1) // 2)
    assert np.array_equal(found.numpy(), np.median(rows, axis=0))


def test_complex_numbers_are_trimmed_part_by_part(torch, robust):
    column = list(torch.tensor([[1 + 9j], [2 + 1j], [9 + 3j]]))
    assert robust.trimmed_mean(column, 1).tolist() == [2 + 3j]


@pytest.mark.parametrize(("count", "faulty", "keep", "garbage"), [(3, 0, 1, 1), (5, 1, 2, 1e38), (9, 3, 6, 1e300)])
def test_krum_takes_those_nearest_to_their_neighbours_however_far_garbage_is(
    torch, robust, count, faulty, keep, garbage
):
    for seed in range(5):
        rows = np.random.default_rng(seed).uniform(-1, 1, size=(count, 70))
        rows[:faulty] *= garbage
        with np.errstate(over="ignore"):
            distances = np.square(rows[:, None] - rows[None]).sum(axis=2)
        scores = np.sort(distances, axis=1)[:, 1 : count - faulty - 1].sum(axis=1)
        columns = [list(torch.tensor(rows[:, start:stop])) for start, stop in itertools.pairwise([0, 1, 33, 70])]
        assert robust.krum(columns, faulty, keep) == sorted(np.argsort(scores, kind="stable")[:keep])


def test_nested_state_comes_back_with_its_types_and_bits(torch):
    from orchestrator.runtime.learning import nested_state
    from orchestrator.runtime.learning.serialization import from_file, to_file

    shared = torch.arange(6.0).view(2, 3)
    state = {
        "tensors": [shared, shared.T, torch.tensor(True), torch.empty(0)],
        3: {(1, "a"): {7}, "counts": Counter({4: 2})},
        "numbers": (0.1, float("inf"), 2**70, None, False, "é"),
        "numpy": [np.arange(3)[::-1], np.float32(0.1)],
    }
    assert repr(nested_state.from_tensors(from_file(to_file(nested_state.to_tensors(state))))) == repr(state)
    for unsavable in (defaultdict(int), object(), torch.ones(1, requires_grad=True), np.array(["a"])):
        with pytest.raises(nested_state.Unsavable):
            nested_state.to_tensors({"kept": [unsavable]})
