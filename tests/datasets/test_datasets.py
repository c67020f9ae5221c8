import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.compiler.build import check
from orchestrator.datasets.cutting import Cut, Cutter
from orchestrator.datasets.opening import open_dataset
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.spec.load import load_cluster
from orchestrator.statistics.moments import Statistics
from tests.support.fast import examples
from tests.support.tables import matrix_of

CLEAN = "1.5,-2,10\n3,4e-1,2\n5,6,10\n"
MATRIX = [[1.5, -2, 1], [3, np.float32(0.4), 0], [5, 6, 1]]
reuses_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=examples(200))


def read(tmp_path, text, label=None, **labels):
    (tmp_path / "data.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    dataset = open_dataset(tmp_path / "data.csv", Reading(named=(label,) if label else (), **labels))
    return matrix_of(dataset).tolist(), dataset.classes


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace(",10\n", ",1.0e1\n", 1),
        "a,b,label\n" + CLEAN,
        "Survey of 2026,,\n\na,b,label\n" + CLEAN,
        "# made by hand\n" + CLEAN.rstrip(),
        '"1.5","-2","10"\n"3","4e-1","2"\n"5","6","10"\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == (MATRIX, ("2", "10"))


def test_labels_may_be_names_in_any_column(tmp_path):
    text = "Kind,a,b\ndog,1.5,-2\ncat,3,0.4\ndog,5,6\n"
    assert read(tmp_path, text, "kind") == read(tmp_path, text, "0") == (MATRIX, ("cat", "dog"))


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (CLEAN + "1,2\n", 4, "2 columns"),
        ("1,2\n" + CLEAN, 1, "2 columns"),
        ("1,x,2\n" + CLEAN, 1, "column 2: 'x' is not a number"),
        (CLEAN + "\n1,,2\n", 5, "column 2: the cell is empty"),
        ("#DIV/0!,1,2\n" + CLEAN, 1, "column 1"),
        (CLEAN + "#N/A,1,2\n", 4, "column 1"),
        ("a,b,c,y\n" + CLEAN.replace("\n", ",\n"), 2, "label is missing"),
        ("0,1,2,3,cat\n1,5,3,3,dog\n3,4,1,1,cat\n", 1, "header or a sample"),
        ("1,2,3,4,class\n1,5,3,3,dog\n3,4,1,1,cat\n", 1, "header or a sample"),
        ("a,b,y\n1\n" + CLEAN, 2, "1 columns"),
        ("a,b,y\nred,blue,1\n" + CLEAN, 2, "'red' is not a number"),
        (CLEAN + "nan,1,2\n", 4, "column 1"),
        (CLEAN + "1e60,1,2\n", 4, "too large"),
        (CLEAN + "1,1,\n", 4, "label is missing"),
        (CLEAN + "1,1,0.5\n", 4, "not a whole number"),
        (CLEAN + "1,1,cat\n", 4, "not both numbers"),
        ("1,2,dog\n3,4,dog\0\n", 2, "control character"),
        ("1,5;2;St. A\n1.5;2;St. B\n", 2, "a point where other cells have a decimal comma"),
        ("1,234;5;0\n2,500;6;1\n", 1, "decimals or thousands"),
        ("0,1,2,3\n4,5,6,1\n7,8,9,0\n", 1, "header or a sample"),
        (",a,b,y\n0,1,2,0\n1,3,4,1\n", 1, "only numbers the rows"),
        ("", 1, "no rows"),
        (b"\xff\xfe1\0", 1, "UTF-8"),
    ],
)
def test_a_bad_or_ambiguous_table_is_refused_at_its_line(tmp_path, text, line, message):
    with pytest.raises(DataError, match=message) as caught:
        read(tmp_path, text)
    assert caught.value.line == line


@reuses_folder
@given(
    st.lists(st.tuples(*[st.floats(-1e6, 1e6, width=32)] * 2, st.integers(0, 2)), min_size=1, max_size=6),
    st.sampled_from([",", ";", "\t", " "]),
    st.booleans(),
)
def test_any_table_reads_back(tmp_path, rows, separator, header):
    lines = [separator.join(map(str, row)) for row in [("a", "b", "y")] * header + rows]
    matrix, classes = read(tmp_path, "\n".join(lines))
    assert [(a, b, int(classes[int(index)])) for a, b, index in matrix] == rows


@reuses_folder
@given(st.text('019.,;e-\t\n\r "#a\0', max_size=40))
def test_any_text_is_read_or_refused(tmp_path, text):
    try:
        assert np.isfinite(read(tmp_path, text)[0]).all()
    except DataError as error:
        assert error.line >= 1 and error.fix


ONE_HOT = "x,cat,dog,fox\n1.5,0,0,1\n2.5,1,0,0\n3.5,0,0,1\n"


@pytest.mark.parametrize("meaning", ["classes", "either"])
def test_one_hot_columns_are_classes_and_a_damaged_row_is_refused(tmp_path, meaning):
    expected = [[1.5, 2], [2.5, 0], [3.5, 2]], ("cat", "dog", "fox")
    assert read(tmp_path, ONE_HOT, meaning=meaning, trailing=3) == expected
    with pytest.raises(DataError, match="not one-hot") as caught:
        read(tmp_path, ONE_HOT + "\n4.5,1,1,0\n", meaning=meaning, trailing=3)
    assert caught.value.line == 6


@pytest.mark.parametrize(
    ("text", "labels", "matrix", "classes"),
    [
        ("1,0\n2,1\n", {"meaning": "either"}, [[1, 0], [2, 1]], ("0", "1")),
        ("1,no\n2,yes\n", {"meaning": "either"}, [[1, 0], [2, 1]], ("no", "yes")),
        ("1,0\n2,0.5\n", {"meaning": "either"}, [[1, 0], [2, 0.5]], ()),
        ("1,0\n2,1\n", {"meaning": "values"}, [[1, 0], [2, 1]], ()),
        ("1,5,7\n2,6,8\n", {"meaning": "either", "trailing": 2}, [[1, 5, 7], [2, 6, 8]], ()),
        ("1,5,a\n2,6,b\n", {"meaning": "ignored", "features": 2}, [[1, 5], [2, 6]], ()),
        ("1,5\n2,6\n", {"meaning": "ignored", "features": 2}, [[1, 5], [2, 6]], ()),
    ],
)
def test_labels_are_read_as_the_model_needs_them(tmp_path, text, labels, matrix, classes):
    assert read(tmp_path, text, **labels) == (matrix, classes)


def test_the_holdout_is_disjoint_seeded_and_unseen_by_the_scaling(workspace, tmp_path):
    checked = check(load_cluster(workspace.with_digits().path))

    dataset, data = checked.feeds["train", "s1"], checked.experiment.data

    def piece(start, stop, seed=0):
        content = b"".join(Cutter(dataset, seed).content(Cut(data, start, stop, True)))
        return np.frombuffer(content, "<f4").reshape(-1, 65)

    trained, held = piece(0, 1438), piece(1438, 1797)
    whole = np.loadtxt(workspace.folder / "digits.csv", delimiter=",")
    assert sorted([*trained.tolist(), *held.tolist()]) == sorted(whole.tolist())
    assert held.tolist() == piece(1438, 1797).tolist() != piece(1438, 1797, seed=1).tolist()
    features = trained[:, :-1].astype(float)
    statistics = Statistics(Cutter(dataset, 0).measure([Cut(data, 0, 1000, True), Cut(data, 500, 1438, True)]), 64)
    scaling = statistics.fit(checked.cluster.models["mlp"])["buffers"]
    assert scaling["body.scale.offset"] == pytest.approx(features.mean(axis=0))
    assert scaling["body.scale.spread"] == pytest.approx(np.where(features.std(axis=0) > 0, features.std(axis=0), 1))
