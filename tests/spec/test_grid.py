"""The values of a sweep's `--set`, and their combinations."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.errors import UsageError
from orchestrator.spec.grid import read_grid, split_values
from orchestrator.spec.overrides import plain_value
from orchestrator.spec.settings import Setting

TEXT = st.text(" ,:[]{}\"'#\\aé", max_size=5)
VALUES = st.one_of(TEXT, st.integers(-9, 9), st.lists(TEXT, max_size=2), st.dictionaries(TEXT, TEXT, max_size=2))


def combinations(given, seeds=None, sample=None, sample_seed=None):
    grid = read_grid(given, seeds, sample, sample_seed)
    return [[plain_value(setting) for setting in combination] for combination in grid.combinations]


def test_commas_within_brackets_and_quotes_divide_nothing():
    found = combinations(["a={shards: 2},even", "b=[1, 2], '3,4' ,mine:Class,null", "c=1e-3"])
    others = [[1, 2], "3,4", "mine:Class", None]
    assert found == [[a, b, 0.001] for a in ({"shards": 2}, "even") for b in others]
    assert combinations({"a": [{"shards": 2}, "even"], "b": others, "c": np.array([0.001])}) == found
    assert combinations({"a": "x,y", "b": {"k": [1]}, "c": range(2)}) == [["x,y", {"k": [1]}, n] for n in (0, 1)]


@settings(max_examples=15)
@given(st.lists(VALUES, min_size=1, max_size=3), st.text(" ,:[]{}\"'#a*&!\n-", max_size=8))
def test_any_values_come_back_and_any_text_is_read_or_refused(values, noise):
    texts = [json.dumps(value, ensure_ascii=False) for value in values]
    assert split_values(Setting("k", ",".join(texts))) == texts
    try:
        assert combinations([f"k={noise}"])
    except UsageError as error:
        assert "--set k" in str(error)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        *(([[f"a={text}"]], "these are not values") for text in ("", "1,", "1,,2", "{x: 1,2", "1] #")),
        ([["a=0.1,2,1e-1"]], "values 1 and 3 are the same"),
        ([["a=1", "a=2"]], "given twice"),
        ([["experiment.seed=1,2"], 2], "does not go with"),
        ([["experiment.seed=1,x"]], "x is no seed"),
        ([None], "nothing to sweep"),
        ([None, 0], "1 or more"),
        ([{"a": range(10**12)}], "1,000,000,000,000 values"),
        ([[f"k{n}=0,1" for n in range(20)], 3], "3,145,728 trials"),
    ],
)
def test_a_grid_that_cannot_be_meant_is_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        combinations(*arguments)


def test_a_sample_of_any_grid_is_seeded_distinct_and_grows():
    def drawn(keys, sample, seed):
        grid = read_grid({f"k{n}": [0, 1] for n in range(keys)}, None, sample, seed)
        return {tuple(each.yaml for each in combination) for combination in grid.combinations}

    few = drawn(70, 3, None)
    assert len(few) == 3 and few < drawn(70, 5, 0) and not few & drawn(70, 3, 1)
    assert len(drawn(3, 7, 0)) == 7 and len(drawn(3, 99, 0)) == 8


def test_seeds_count_up_from_the_specs_unless_they_are_named():
    assert list(read_grid(None, 3, None, None).seeds(of_spec=5)) == [5, 6, 7]
    assert list(read_grid(["experiment.seed=9"], 2, None, None).seeds(of_spec=5)) == [9, 10]
    assert list(read_grid(["experiment.seed=9,2"], None, None, None).seeds(of_spec=5)) == [9, 2]
