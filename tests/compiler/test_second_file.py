"""A later file gives a model the same columns as the first did."""

import tarfile

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from orchestrator.compiler.build import check
from orchestrator.datasets.fingerprint import fingerprint
from orchestrator.errors import SpecError
from orchestrator.protocol.tensor_files import pack
from orchestrator.results.recipe import changes_since
from orchestrator.results.record import RunResult, runs_in
from orchestrator.spec.load import load_cluster
from orchestrator.storage import short_hash
from tests.support.experiments import experiment, one_device, running, stream
from tests.support.specs import checked, rows_of, scoring
from tests.support.workspace import ROOT, unique_name

HOUSES = pd.DataFrame(
    {
        "id": ["h1", "h2", "h3"],
        "floor area": [50.5, 80, 120],
        "rooms": [2, 3, 5],
        "age": [30, 11, 7],
        "price": [150, 260.5, 400],
        "rent": [6, 9, 14.5],
        "cat": [0, 0, 1],
        "dog": [1, 0, 0],
        "fox": [0, 1, 0],
    }
)
FEATURES = ["floor area", "rooms", "age"]
USUAL, MIXED = [*FEATURES, "price"], ["age", "price", "floor area", "rooms"]
EXPECTED = HOUSES[USUAL].to_numpy().tolist()
VALUE = {"type": "approximation", "layers": [3, 4, 1]}
TWO_VALUES = {"type": "approximation", "layers": [3, 4, 2]}
KINDS = {"type": "classification", "layers": [3, 4, 3]}


@pytest.fixture
def save(workspace):
    def save(name, columns, header=True):
        HOUSES[columns].to_csv(workspace.folder / name, index=False, header=header)
        return name

    return save


@pytest.fixture
def second(workspace):
    """Train on a.csv, and score the second data."""
    return lambda data, model=VALUE, **first: checked(workspace, model, {"path": "a.csv"} | first, {}, scoring(data))


@pytest.mark.parametrize(
    ("columns", "keys"),
    [
        (USUAL, {}),
        (["price", *FEATURES], {"label": "price"}),
        (["price", *FEATURES], {"label": 0}),
        (["id", *USUAL], {"ignore": ["id"]}),
        (["id", *USUAL], {"ignore": [0], "label_columns": 1}),
        (["rooms", "rent", "age", "price", "floor area"], {"columns": FEATURES, "label": 3}),
    ],
)
@pytest.mark.parametrize(
    "own", [{}, {"shuffle": False}, {"label": "price"}, {"label": 1}, {"columns": MIXED[2:] + MIXED[:1]}]
)
def test_columns_are_found_by_name_however_the_first_files_were_chosen(save, second, columns, keys, own):
    save("a.csv", columns)
    compiled = second({"path": save("b.csv", MIXED)} | own, **keys)
    assert rows_of(compiled) == rows_of(compiled, 0) == EXPECTED and compiled.warnings() == []
    data = compiled.experiment.phases[1].data
    assert (data.feature_names, data.target_names) == (tuple(FEATURES), ("price",))


def test_case_spaces_and_underscores_do_not_count_unless_they_tell_columns_apart(save, second):
    save("a.csv", USUAL)
    assert rows_of(second(save("b.csv", MIXED, ["AGE ", " Price", "Floor_Area", "rooms"]))) == EXPECTED
    save("a.csv", USUAL, ["x", "X", "age", "price"])
    assert (
        rows_of(second(save("b.csv", ["rooms", "floor area", "price", "age"], ["X", "x", "price", "age"]))) == EXPECTED
    )


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("b.parquet", lambda path: pl.DataFrame(HOUSES[MIXED].to_dict("list")).write_parquet(path)),
        ("b.npy", lambda path: np.save(path, HOUSES[MIXED].to_records(index=False))),
        ("b.npz", lambda path: np.savez(path, x=HOUSES[FEATURES[::-1]].to_records(index=False), y=HOUSES["price"])),
        ("b.tsv", lambda path: HOUSES[MIXED].to_csv(path, sep="\t", index=False)),
    ],
)
def test_every_form_with_names_is_matched(workspace, save, second, name, write):
    save("a.csv", USUAL), write(workspace.folder / name)
    assert rows_of(second(name)) == EXPECTED


def test_fields_of_several_numbers_are_matched(workspace):
    kinds = {"size": ("f4", 2), "age": ("f4",), "price": ("f4",)}
    for name, order in (("a.npy", ["size", "age", "price"]), ("b.npy", ["price", "age", "size"])):
        records = np.zeros(3, [(field, *kinds[field]) for field in order])
        records["size"], records["age"], records["price"] = HOUSES[FEATURES[:2]], HOUSES["age"], HOUSES["price"]
        np.save(workspace.folder / name, records)
    assert rows_of(checked(workspace, VALUE, {"path": "a.npy"}, {}, scoring("b.npy"))) == EXPECTED


@pytest.mark.parametrize("own", [{}, {"label": ["rent", "price"]}, {"label_columns": 2}])
def test_several_label_columns_are_matched(save, second, own):
    save("a.csv", [*USUAL, "rent"])
    data = {"path": save("b.csv", [*FEATURES[::-1], "rent", "price"])} | own
    assert rows_of(second(data, TWO_VALUES, label_columns=2)) == HOUSES[[*USUAL, "rent"]].to_numpy().tolist()


def test_columns_in_a_file_of_labels_are_matched(save, second):
    save("a.csv", FEATURES, header=False), save("a_y.csv", ["price", "rent"])
    data = {"path": "a.csv", "labels": save("b_y.csv", ["rent", "price"])}
    assert rows_of(second(data, TWO_VALUES, labels="a_y.csv")) == HOUSES[[*USUAL, "rent"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("header", "labels", "later_header", "own", "classes"),
    [
        (True, 3, True, {}, "cat dog fox"),
        (True, 3, [*FEATURES, "FOX", "Cat", "dog"], {"label_columns": 3}, "cat dog fox"),
        (True, ["C", "D", "F"], True, {}, "C D F"),
        (True, ["C", "D", "F"], True, {"label_columns": ["C", "D", "F"]}, "C D F"),
        (True, ["C", "D", "F"], False, {"label_columns": ["F", "C", "D"]}, "C D F"),
        (False, ["cat", "dog", "fox"], True, {}, "cat dog fox"),
    ],
)
def test_one_hot_columns_keep_their_classes(save, second, header, labels, later_header, own, classes):
    save("a.csv", [*FEATURES, "cat", "dog", "fox"], header)
    data = {"path": save("b.csv", [*FEATURES, "fox", "cat", "dog"], later_header)} | own
    compiled = second(data, KINDS, label_columns=labels)
    assert [row[-1] for row in rows_of(compiled)] == [1, 2, 0]
    assert compiled.experiment.phases[1].data.classes == tuple(classes.split())


@pytest.mark.parametrize("header", [True, False])
def test_with_names_on_one_side_only_the_positions_count_and_a_note_says_so(save, second, header):
    columns = ["id", "price", *FEATURES]
    save("a.csv", columns, header), save("b.csv", columns, not header)
    compiled = second("b.csv", **({"label": "price", "ignore": "id"} if header else {"label": 1, "ignore": [0]}))
    assert rows_of(compiled) == EXPECTED and "matched to a.csv by position" in compiled.warnings()[0]
    columns = [*FEATURES, "cat", "dog", "fox"]
    save("a.csv", columns, header), save("b.csv", columns, not header)
    assert [row[-1] for row in rows_of(second("b.csv", KINDS, label_columns=3))] == [1, 2, 0]


def test_extra_columns_are_left_out_with_a_note(workspace, save, second):
    save("a.csv", ["id", *USUAL])
    HOUSES[["rent", "id", *MIXED]].to_csv(workspace.folder / "b.csv")
    compiled = second("b.csv", ignore="id")
    assert rows_of(compiled) == EXPECTED
    assert compiled.warnings()[0].endswith("b.csv: it is read without 2 columns that a.csv does not use: '', 'rent'")


@pytest.mark.parametrize(
    ("columns", "header", "own", "message"),
    [
        (["rooms", "rent", "age", "price"], True, {}, "no column for the feature 'floor area' of a.csv"),
        (USUAL, ["a", "b", "c", "y"], {"label": "y"}, "no column for the features 'floor area', 'rooms', 'age'"),
        ([*FEATURES, "rent"], True, {}, "no single column for the label 'price' of a.csv"),
        (MIXED, True, {"label": -1}, "the feature 'rooms' of a.csv is a label here"),
        (["rent", *MIXED], ["age", *MIXED], {}, "several columns have one name"),
    ],
)
def test_what_cannot_be_matched_is_refused(save, second, columns, header, own, message):
    save("a.csv", USUAL)
    with pytest.raises(SpecError, match=f"b.csv:1: .*{message}"):
        second({"path": save("b.csv", columns, header)} | own)


def test_columns_that_share_a_name_must_keep_their_order(save, second):
    save("a.csv", USUAL, ["x", "x", "age", "price"])
    assert rows_of(second(save("b.csv", ["price", *FEATURES], ["price", "x", "x", "age"]))) == EXPECTED
    with pytest.raises(SpecError, match="several columns have one name"):
        second(save("b.csv", MIXED, ["age", "price", "x", "x"]))
    save("a.csv", [*FEATURES, "cat", "dog", "fox"], [*FEATURES, "cat", "dog", "cat"])
    with pytest.raises(SpecError, match="several one-hot columns have one name"):
        second("a.csv", KINDS, label_columns=3)


def test_columns_under_other_names_can_be_listed(save, second):
    save("a.csv", USUAL)
    data = {"path": save("b.csv", MIXED, ["c", "y", "a", "b"]), "columns": ["a", "b", "c"], "label": "y"}
    assert rows_of(second(data)) == EXPECTED


def test_a_mapping_that_says_how_to_read_inherits_nothing(save, second):
    save("a.csv", ["id", "price", *FEATURES], header=False)
    data = {"path": save("b.csv", USUAL, header=False), "label": -1}
    assert rows_of(second(data, label=1, ignore=[0])) == EXPECTED


def test_a_path_alone_inherits_nothing_that_belongs_to_the_first_file(workspace, save, second):
    save("a.csv", FEATURES), save("a_y.csv", ["rent", "price"])
    HOUSES[MIXED][:2].to_csv(workspace.folder / "b.csv", index=False)
    compiled = second("b.csv", labels="a_y.csv", label=1, rows=3, holdout=0.4)
    assert rows_of(compiled) == EXPECTED[:2] and compiled.experiment.phases[1].streams[0].stop == 2


def test_a_path_alone_inherits_padding_and_raw_lines(workspace, second):
    workspace.write("a.csv", "9.5,1,2,3\n8.5,4,5\n"), workspace.write("b.csv", "7.5,6\n6.5,7,8\n")
    assert rows_of(second("b.csv", label=0, pad={"side": "right"})) == [[6, 0, 0, 7.5], [7, 8, 0, 6.5]]
    workspace.write("mine.py", "class Mine: ...")
    assert second("b.csv", {"task": "mine:Mine"}, raw=True).experiment.phases[1].data.is_raw


def test_a_path_alone_inherits_how_pictures_are_laid_out(workspace):
    for name in ("a/x", "a/y", "b/x"):
        (workspace.folder / name).mkdir(parents=True)
        Image.new("RGB", (5, 5), (1, 2, 3)).save(workspace.folder / name / "one.png")
    model, first = {"type": "classification", "layers": [12, 2]}, {"path": "a", "image": "2x2", "channels_first": True}
    assert rows_of(checked(workspace, model, first, {}, scoring("b"))) == [[1] * 4 + [2] * 4 + [3] * 4 + [0]]
    with pytest.raises(SpecError, match="the samples of b are 2x2x3, and m has had 3x2x2"):
        checked(workspace, model, first, {}, scoring({"path": "b", "image": "2x2"}))


def test_a_path_alone_follows_the_experiments_file_even_if_no_phase_streams_that(workspace, save):
    save("a.csv", USUAL)
    assert rows_of(checked(workspace, VALUE, {"path": "a.csv"}, {"data": save("b.csv", MIXED)})) == EXPECTED


def test_labels_may_come_and_go_where_a_model_needs_none(save, second):
    save("a.csv", FEATURES), save("b.csv", ["id", *FEATURES[::-1]])
    assert rows_of(second("b.csv", {"type": "autoencoder", "layers": [3, 2, 3]})) == [row[:3] for row in EXPECTED]
    save("b.csv", [*FEATURES[::-1], "cat"])
    compiled = second("b.csv", {"type": "ae_classifier", "layers": [3, 2, 3]})
    assert rows_of(compiled) == HOUSES[[*FEATURES, "cat"]].to_numpy().tolist()


def test_each_model_keeps_to_its_own_columns(workspace, save):
    models, other = {"m": VALUE, "n": VALUE}, {"streams": [stream("s1", "n")]}
    own = {"path": save("b.csv", ["cat", "dog", "rent", "age"]), "label": "age"}
    later = scoring(save("c.csv", ["age", "rent", "dog", "cat"]), **other)
    compiled = checked(workspace, models, {"path": save("a.csv", USUAL)}, {}, {"data": own} | other, later)
    assert rows_of(compiled) == HOUSES[["cat", "dog", "rent", "age"]].to_numpy().tolist()
    both = scoring(save("c.csv", list(HOUSES)), streams=[stream("s1", "m", "n")])
    with pytest.raises(SpecError, match=r"have had different columns, from a\.csv and from b\.csv"):
        checked(workspace, models, {"path": "a.csv"}, {}, {"data": own} | other, both)


def test_data_is_matched_to_the_columns_saved_with_the_first_weights(workspace, save):
    def score(columns, **notes):
        workspace.write("first.safetensors", pack({}, notes))
        model = VALUE | {"weights": "first.safetensors"}
        return rows_of(checked(workspace, model, {"path": save("b.csv", columns)}, {"type": "prediction"}))

    assert score(MIXED, features=FEATURES, labels=["price"]) == EXPECTED
    assert score([*FEATURES[::-1], "price"], features=FEATURES) == score(USUAL) == EXPECTED
    with pytest.raises(SpecError, match="nothing says which column is the label"):
        score(MIXED, features=FEATURES)
    with pytest.raises(SpecError, match=r"the feature 'age' of first\.safetensors"):
        score(["floor area", "rooms", "rent", "price"], features=FEATURES, labels=["price"])


def test_a_file_that_needs_no_rearranging_keeps_the_name_that_stored_runs_know(workspace, save, second):
    save("a.csv", ["id", *USUAL])
    compiled = second(save("b.csv", USUAL), label="price", ignore="id")
    assert compiled.feeds["p1", "s1"].name == short_hash(
        [3, fingerprint(workspace.folder / "b.csv"), {"meaning": "values"}]
    )
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        members = [each for each in archive if each.name.startswith("project/") and each.isfile()]
        archive.extractall(workspace.folder, members, filter="data")
    stored = RunResult.load(runs_in(workspace.folder / "project/runs")[-1])
    assert changes_since(stored, check(load_cluster(workspace.folder / "project/deploy.yaml"))) == []


def prices(rows, seed):
    chance = np.random.default_rng(seed)
    frame = pd.DataFrame(chance.uniform([30, 1, 0], [200, 7, 80], (rows, 3)).round(2), columns=FEATURES)
    return frame.assign(price=frame @ [3, 10, -1] + chance.normal(0, 5, rows))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("on device")
    spec = one_device(unique_name(), {"m": {"type": "approximation", "layers": [3, 32, 1], "optimizer": {"lr": 0.01}}})
    for seed, (name, columns) in enumerate({"own1": USUAL, "own2": MIXED}.items()):
        prices(500, seed)[columns].to_csv(folder / f"{name}.csv", index=False)
        spec["sources"][name] = {"device": "box", "file": str(folder / f"{name}.csv")}
    tables = {"a.csv": prices(1000, 2)[["price", *FEATURES]], "c.csv": prices(200, 3)[MIXED]}
    tables["b.csv"] = prices(200, 3)[["price", *FEATURES]]
    yield from running(tmp_path_factory, spec, {name: each.to_csv(index=False) for name, each in tables.items()})


def test_a_run_scores_a_second_file_alike_in_any_order(shared):
    streams = {"streams": [stream("s1", "m")]}
    later = [scoring(data, **streams) for data in ({"path": "b.csv", "label": "price"}, "b.csv", "c.csv")]
    result = experiment(shared, {"epochs": 10} | streams, *later, data={"path": "a.csv", "label": "price"})
    assert result.phases[1].r2 == result.phases[2].r2 == result.phases[3].r2 > 0.99


def test_sources_own_files_are_matched_to_each_other_and_a_later_file_to_them(shared):
    own = {"epochs": 10, "streams": [stream("own1", "m"), stream("own2", "m")]}
    assert (
        experiment(shared, own, scoring("c.csv", streams=[stream("s1", "m")]), data={"path": None}).phases[1].r2 > 0.99
    )
    with pytest.raises(SpecError, match=r"nothing would read c\.csv"):
        experiment(shared, own, scoring("c.csv", streams=[stream("own1", "m")]))
