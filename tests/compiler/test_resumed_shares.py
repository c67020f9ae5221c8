"""Which groups may be resumed without a device, though that gives the other members new rows and numbers."""

from dataclasses import asdict
from types import SimpleNamespace

import pytest

from orchestrator.compiler.build import check
from orchestrator.results.recipe import Recipe, changes_since
from orchestrator.spec.resolve.without import leave_out
from tests.support.experiments import stream
from tests.support.partitions import PAIRED, compiled, federation, numbered

PRIVATE = {"privacy": {"clip": 1, "noise": 1}}
OWN_ROWS = [stream(f"s{number}", f"w{number}", rows=[10 * number, 10 * number + 10]) for number in (1, 2, 3)]


@pytest.mark.parametrize(
    ("group", "streams", "refusal"),
    [
        ({}, None, ""),
        (PRIVATE, None, "the split of the private rows of s1 in phase p0"),
        (PRIVATE, PAIRED, "the split of the private rows of s1 in phase p0"),
        (PRIVATE, OWN_ROWS, ""),
        (PRIVATE | {"participants": 5}, None, ""),
        ({"aggregate": "own:Mine"}, OWN_ROWS, "the list of members that the aggregate of fed knows"),
        ({"aggregate": "own:Mine", "participants": 5}, None, ""),
    ],
)
def test_private_rows_and_the_numbers_that_a_class_knows_stay_with_their_members(workspace, group, streams, refusal):
    workspace.spec = federation(3, classes=2, **group)
    workspace.spec["models"]["m"]["layers"][0] = {"type": "scaling", "size": 2, "bounds": [0, 40]}
    workspace.write("rows.csv", numbered([0, 1] * 20))
    workspace.write("own.py", "class Mine: ...\n")
    whole = compiled(workspace, {"streams": streams} if streams else {})
    earlier = SimpleNamespace(record={"ingredients": asdict(Recipe.of(whole))})
    narrowed = check(leave_out(whole.cluster, ("edge2",), must_work=True), needs_data=True)
    assert changes_since(earlier, narrowed)[:1] == ([refusal] if refusal else [])
