"""`split: {by: COLUMN}`: each value is a participant, exactly as it is written."""

import numpy as np
import polars as pl
import pytest

from orchestrator.errors import SpecError
from tests.support.partitions import PAIRED, compiled, federation, saved, streamed
from tests.support.specs import rows_of

# As floats, or as the names of classes, several of these would be one.
IDS = ["007", "7", "10", "9007199254740992", "9007199254740993", "7.0", "Ann", "NA", "ann", "é, x"]
OWNERS = [IDS[index] for index in (9, 0, 1, 2, 3, 4, 5, 6, 7, 8, 0, 6, 6, 2, 2, 2, 2, 2, 6, 6)]
BY = {"split": {"by": "user"}}
TEST = {"type": "prediction", "rounds": None}


def frame(owners=OWNERS):
    rows = np.arange(len(owners))
    return pl.DataFrame({"n": rows, "user": owners, "x": rows % 7, "y": rows % 3})


def by_value(workspace, checked):
    trained, _, summary = saved(workspace, checked)
    return {each["value"]: sorted(rows) for each, rows in zip(summary["participants"], trained, strict=True)}


@pytest.fixture
def space(workspace):
    workspace.spec = federation(members=1, participants=len(IDS))
    workspace.write("rows.csv", frame().write_csv())
    return workspace


def test_each_value_is_a_participant_and_no_feature(space):
    checked = compiled(space, BY)
    found = by_value(space, checked)
    assert list(found.items()) == [(each, [n for n, x in enumerate(OWNERS) if x == each]) for each in IDS]
    assert checked.experiment.data.feature_names == ("n", "x")
    alike, missing = checked.warnings()
    assert "'Ann' and 'ann' look alike" in alike and "'NA' is a participant like any other" in missing


def test_long_numbers_in_parquet_and_a_column_beside_the_labels(space):
    owners = [2**62 + n % 2 for n in range(6)]
    expected = {str(2**62): [0, 2, 4], str(2**62 + 1): [1, 3, 5]}
    space.spec = federation(members=2)
    frame(owners).cast({"user": pl.Decimal(38, 0)}).write_parquet(space.folder / "rows.parquet")
    assert by_value(space, compiled(space, BY | {"streams": PAIRED}, data={"path": "rows.parquet"})) == expected
    np.save(space.folder / "x.npy", frame(owners)["n", "x"].to_numpy())
    space.write("y.csv", frame(owners)["user", "y"].write_csv())
    assert by_value(space, compiled(space, BY, data={"path": "x.npy", "labels": "y.csv", "label": "y"})) == expected


def test_the_holdout_and_validation_leave_every_value_a_row(space):
    owners = OWNERS + ["10"] * 60
    space.write("rows.csv", frame(owners).write_csv())
    checked = compiled(
        space, BY | {"end": {"no_improvement": 1}, "validation": "every_round"}, TEST, data={"holdout": 0.5}
    )
    found = by_value(space, checked)
    assert {value: {owners[row] for row in rows} for value, rows in found.items()} == {each: {each} for each in IDS}
    parts = [streamed(checked, key) for key in ("p0/s1", "p0/s1/held", "p1/s1")]
    assert all(parts) and sorted(row for part in parts for row in part) == list(range(len(owners)))
    assert len(parts[2]) < len(owners) / 2


def test_a_test_file_may_have_the_column_or_not(space):
    files = {"with": frame(["new"] * 3), "moved": frame(["", "", "1"])["user", "y", "x", "n"]}
    for name, each in (files | {"without": frame(["a"] * 3).drop("user")}).items():
        space.write(f"{name}.csv", each.write_csv())
    space.write("bare.csv", frame(["a"] * 3).drop("user").write_csv(include_header=False))
    tests = ["with.csv", "moved.csv", "without.csv", "bare.csv", {"path": "with.csv", "label": "y"}]
    checked = compiled(space, BY, *(TEST | {"data": data} for data in tests))
    assert [rows_of(checked, n) for n in range(1, 6)] == [[[0, 0, 0], [1, 1, 1], [2, 2, 2]]] * 5
    assert [note for note in checked.warnings() if "bare.csv" not in note and "rows.csv:" not in note] == []
    # Here the experiment's data is the test file, and the file that is split inherits its keys.
    checked = compiled(space, BY | {"data": "rows.csv"}, TEST, data={"path": "with.csv"})
    assert [phase.data.feature_names for phase in checked.experiment.phases] == [("n", "x")] * 2


@pytest.mark.parametrize(
    ("table", "by", "data", "line", "words"),
    [
        (frame(OWNERS[1:]), "user", {}, None, "has 9 values ('007', '7', '10', "),
        (frame(), "usr", {}, 1, "there is no column 'usr', which `split` goes by"),
        (frame(["a", "b", None]), "user", {}, 4, "column 2: the cell is empty, so this row is nobody's"),
        (frame()["n", "x", "y", "user"], "user", {}, 1, "which is taken for the label"),
        (frame(), "user", {"columns": ["n", "user"]}, 1, "which is also a feature"),
    ],
)
def test_a_column_that_will_not_do_is_named(space, table, by, data, line, words):
    space.write("rows.csv", table.write_csv())
    with pytest.raises(SpecError) as refusal:
        compiled(space, {"split": {"by": by}}, data=data)
    [problem] = refusal.value.problems
    assert words in problem.cause and line in (None, problem.line) and problem.fix
