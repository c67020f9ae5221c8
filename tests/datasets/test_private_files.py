"""What the operator learns of a file that stays on its source's device."""

import io
import json
import re
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image

from orchestrator.datasets.cutting import Cut, Cutter
from orchestrator.datasets.opening import open_dataset
from orchestrator.datasets.private.problems import Mistake, disclose_note
from orchestrator.datasets.private.statistics import disclose_statistics
from orchestrator.datasets.problem import DataError, Note
from orchestrator.datasets.reading import Reading
from orchestrator.domain.experiment import Data
from orchestrator.errors import DeployError
from orchestrator.fleet.connection import Connection
from orchestrator.protocol.tensor_files import unpack
from tests.support.events import run_with_warnings
from tests.support.experiments import one_device, plan_experiment, running, stream, table
from tests.support.workspace import unique_name

SECRETS = re.compile(r"(?i)secret(?!_text\.py)|73519")  # A device lists its release, which has a module of that name.
MODELS = {
    "kinds": {"type": "classification", "layers": [2, 8, 3], "optimizer": {"lr": 0.05}},
    "values": {"type": "approximation", "layers": [2, 8, 1], "optimizer": {"lr": 0.02}},
    "plain": {"type": "nn", "layers": [2, 1]},
    "tokens": {"type": "text_classification", "layers": [2, 4, 2], "vocabulary": 50},
    "detector": {"type": "ae_classifier", "layers": [2, 1, 2]},
    "bounded": {"type": "approximation", "layers": [2, 1, {"type": "bounding"}]},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    spec = one_device(unique_name(), MODELS)
    for name in ("a", "b"):
        spec["sources"][name] = {"device": "box", "file": str(tmp_path_factory.mktemp("on device") / "file")}
    yield from running(tmp_path_factory, spec)


@pytest.fixture
def train(shared, monkeypatch):
    """Trains on files of the sources a and b, and requires that no secret is in anything that a device replies."""
    replies = []
    read_through = Connection._read_through

    def listen(connection, end, limit):
        content = read_through(connection, end, limit)
        replies.append(content.decode(errors="replace"))
        return content

    monkeypatch.setattr(Connection, "_read_through", listen)

    def train(model, *files, data=None, more=(), **phase):
        for source, content in zip("ab", files, strict=False):
            path = Path(shared.spec["sources"][source]["file"])
            path.unlink(missing_ok=True)
            if isinstance(content, Path):
                path.symlink_to(content)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        streams = [stream(source, model) for source in "ab"[: len(files)]]
        plan_experiment(shared, {"streams": streams} | phase, *more, data={"path": None} | (data or {}))
        return run_with_warnings(shared)

    yield train
    assert replies and not SECRETS.search("".join(replies))


def details(error):
    return Path(re.search(r"on the device, in (.*\.log)", str(error))[1]).read_text()


def blobs(seed=0, **counts):
    generator, centres = np.random.default_rng(seed), {"cat": (0, 0), "dog": (6, 0)}
    rows = [
        (*generator.normal(centres.get(name, (0, 6))).round(3), name) for name, n in counts.items() for _ in range(n)
    ]
    return pd.DataFrame(rows, columns=["x", "y", "kind"])


def text(frame, header=False):
    return frame.to_csv(index=False, header=header)


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


GOOD = text(blobs(cat=20, dog=20, fox=20))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GOOD + "1,secret,cat\n", ":61: column 2: the cell is empty, or not plainly a number"),
        (GOOD + "73519e99,1,cat\n", ":61: column 1: the cell"),
        (GOOD + "1,1,secret\n1,1,Secret\n", ":62: column 3: the label"),
        (GOOD + "1,1,73519\n", ":61: column 3: the label"),
        ("secret,n/a,flu\n" + GOOD, ":1: this row could be a header or a sample"),
        (saved(pl.DataFrame({"x": ["secret"], "y": [1], "z": [0]}).write_parquet), ":1: column 1: the cell"),
        (saved(lambda file: np.savez(file, secret=[1], other=[2])), ":1: it cannot be read as the spec says"),
        (b"\x93NUMPY\x01\x00\x0b\x00{'secret'}\n", ":1: the file is damaged"),
    ],
    ids=range(8),
)
def test_a_mistake_gives_its_place_and_its_words_stay_on_the_device(train, content, message):
    with pytest.raises(DeployError, match=f"box:.*file{message}") as caught:
        train("kinds", content)
    assert SECRETS.search(details(caught.value).split("\n")[-3])


def test_a_new_message_or_note_is_held_back_unless_it_is_given_fixed_words():
    assert "secret" not in str(asdict(Mistake.of(DataError(3, "secret", "secret", "secret"), "labels.csv")))
    assert "secret" not in disclose_note(Note("secret"), "log").text


def test_a_mistake_in_the_file_of_labels_names_that_file(train, tmp_path):
    (labels := tmp_path / "labels.txt").write_text("cat\n73519\n")
    with pytest.raises(DeployError, match=r"box:.*labels\.txt:2: column 1: the label"):
        train("kinds", "1.5,2\n3,4\n", data={"labels": str(labels)})
    labels.unlink()
    with pytest.raises(DeployError, match=r"box:.*labels\.txt:1: .*No such file"):
        train("kinds", "1.5,2\n3,4\n", data={"labels": str(labels)})


def test_the_output_of_a_crash_stays_on_the_device(train, shared):
    program = shared.slot("box") / "current/orchestrator/datasets/headers.py"
    original = program.read_text()
    program.write_text("import os\nos.write(1, b'secret\\n')\nraise KeyError('secret')\n")
    try:
        with pytest.raises(DeployError, match="reading the data exited with status 1") as caught:
            train("kinds", "7,7,cat\n" + GOOD)
    finally:
        program.write_text(original)
    assert "KeyError: 'secret'" in details(caught.value)


def test_a_first_row_that_is_taken_for_a_header_is_not_told(train):
    content = "Of secret origin\nsecret name,secret town,secret illness\n" + GOOD
    result, warnings = train("kinds", content)
    assert result.ok and warnings[0].endswith("file: its first lines are taken for a title")
    with pytest.raises(DeployError, match=r"file:2: there is no column 'kind'\s+fix: use a name in its header"):
        train("kinds", content, data={"label": "kind"})
    with pytest.raises(DeployError, match="no column for the feature number 2 of box:"):
        train("kinds", content, content.replace("town", "street"))


def test_a_header_that_the_spec_confirms_is_told(train):
    result, _ = train("kinds", text(blobs(cat=20, dog=20, fox=20), header=True), data={"label": "kind"})
    flow = json.loads(next(result.folder.glob("exp_*.json")).read_text())
    assert flow["x_deploy"]["phases"][0]["data"]["feature_names"] == ["x", "y"]


def test_the_names_in_a_folder_of_pictures_are_not_told(train, tmp_path):
    for name, count in (("cat", 10), ("dog", 10), ("secret patient", 1), ("secret and empty", 0)):
        (tmp_path / name).mkdir()
        for number in range(count):
            Image.new("L", (2, 1), number).save(tmp_path / name / f"secret {number}.png")
    result, warnings = train("kinds", tmp_path)
    assert result.phases[0].samples == 21 and "a folder has no picture" in warnings[0]
    (tmp_path / "cat/secret.png").write_text("text")
    with pytest.raises(DeployError, match="no whole JPEG or PNG") as caught:
        train("kinds", tmp_path)
    assert "cat/secret.png" in details(caught.value)


@pytest.mark.parametrize(
    ("model", "row", "message"),
    [("tokens", "73519,1,0", "token ids past the 50"), ("detector", "1,1,73519", "are not all 0 or 1")],
)
def test_numbers_that_do_not_suit_a_model_are_not_quoted(train, model, row, message):
    assert train(model, "49,2,0\n3,4,1\n" * 10)[0].ok
    with pytest.raises(DeployError, match=message):
        train(model, "49,2,0\n3,4,1\n" * 10 + row)


def scored(shared, frame, model="kinds"):
    shared.write("test.csv", text(frame))
    return [{"type": "prediction", "data": "test.csv", "streams": [stream("s1", model)]}]


def test_a_class_that_is_rare_on_one_device_agrees_with_the_others(train, shared):
    files = text(blobs(1, cat=60, dog=3, fox=40)), text(blobs(2, dog=60, fox=2))
    result, warnings = train("kinds", *files, epochs=10, more=scored(shared, blobs(3, cat=20, dog=20, fox=20)))
    assert result.record["classes"] == ["cat", "dog", "fox"] and not warnings
    assert result.phases[0].samples == 1650 and result.phases[1].accuracy > 0.95


def test_a_class_that_is_rare_in_the_only_file_that_has_it_is_trained_without_its_name(train):
    content = text(blobs(cat=30, dog=30, secret=9))
    own = [{"type": "prediction", "streams": [stream("a", "kinds")]}]
    result, (warning,) = train("kinds", content, text(blobs(1, cat=10)), epochs=20, more=own)
    assert result.record["classes"][2].startswith("unnamed 1 of ") and "fewer than 10 rows" in warning
    assert result.phases[1].accuracy > 0.95
    assert not any(b"secret" in path.read_bytes() for path in result.folder.rglob("*") if path.is_file())


def test_classes_that_are_rare_in_several_files_must_be_listed_unless_they_are_numbered(train, shared):
    files = [blobs(seed, cat=30, dog=30, secret=9) for seed in (1, 2)]
    with pytest.raises(DeployError, match=r"cannot be matched to other files'\s+fix: list all the classes"):
        train("kinds", *map(text, files))
    with pytest.raises(DeployError, match="the file of a, b has other classes"):
        train("kinds", *map(text, files), data={"classes": ["cat", "dog", "fox"]})
    for names, data in (({"secret": "fox"}, {"classes": "fox,dog,cat"}), ({"cat": "0", "secret": "1", "dog": "2"}, {})):
        test = scored(shared, blobs(3, cat=20, dog=20, secret=20).replace(names))
        result, _ = train("kinds", *(text(each.replace(names)) for each in files), data=data, epochs=20, more=test)
        assert result.phases[1].accuracy > 0.95


def test_one_hot_columns_agree_without_the_rare_ones_name(train):
    files = [
        pd.get_dummies(blobs(seed, cat=30, dog=30, secret=9), prefix="", prefix_sep="", dtype=int) for seed in (1, 2)
    ]
    contents = text(files[0], header=True), text(files[1].iloc[:, ::-1], header=True)
    own = [{"type": "prediction", "streams": [stream("b", "kinds")]}]
    result, _ = train("kinds", *contents, data={"label_columns": 3}, epochs=20, more=own)
    assert result.record["classes"][:2] == ["cat", "dog"] and result.phases[1].accuracy > 0.95


def lines(rows, seed=0):
    x = np.random.default_rng(seed).normal([500, -3], [100, 0.01], (rows, 2))
    return x, x @ [2, 9000]


def test_a_tiny_file_is_trained_on_with_the_statistics_of_the_others(train, shared):
    shared.write("test.csv", table(*lines(100, 1)))
    test = [{"type": "prediction", "data": "test.csv", "streams": [stream("s1", "values")]}]
    result, (warning,) = train("values", table(*lines(300)), "735.19,-3,-25529.6\n", epochs=20, more=test)
    assert "b trains on too few rows" in warning and result.phases[0].samples == 20 * 301 and result.phases[1].r2 > 0.95
    offset = unpack((result.folder / "weights/values.safetensors").read_bytes())[0]["body.scale.offset"]
    assert np.frombuffer(offset.content, "<f4") == pytest.approx(lines(300)[0].mean(axis=0))


def test_a_model_that_needs_what_is_held_back_is_refused(train):
    with pytest.raises(DeployError, match=r"values needs statistics for its scaling layer .* Train on more rows"):
        train("values", "73519,1,2\n" * 9)
    assert train("plain", "0.73519,1,2.5\n" * 9)[0].phases[0].samples == 9
    with pytest.raises(DeployError, match="Give its bounding layer `bounds`"):
        train("bounded", table(*lines(100)))


def test_two_sources_may_have_the_same_file(train):
    assert train("kinds", GOOD, GOOD)[0].phases[0].samples == 120


def statistics(tmp_path, columns, start=0, stop=None, meaning="values"):
    np.save(tmp_path / "rows.npy", np.column_stack(columns))
    dataset = open_dataset(tmp_path / "rows.npy", Reading(meaning))
    data = Data("rows.npy", dataset.features, 1, dataset.classes, (), None, True)
    return disclose_statistics(Cutter(dataset, 0), [Cut(data, start, stop or dataset.rows, True)])


def test_two_choices_of_rows_differ_by_whole_blocks_or_not_at_all(tmp_path):
    columns = lines(400)
    told = [statistics(tmp_path, columns, start, stop) for start in range(1, 11) for stop in (300, 301, 309)]
    assert all(each == told[0] for each in told) and told[0]["rows"] == 290
    assert told[0]["mean"][:2] == pytest.approx(columns[0][10:300].mean(axis=0))
    assert statistics(tmp_path, columns, 10, 310)["rows"] == 300 and statistics(tmp_path, columns, 1, 19) is None


def test_no_statistic_gives_a_single_cell_back(tmp_path):
    def told(cell):
        sparse = np.where(np.arange(200) == 7, cell, 0)
        return statistics(tmp_path, [sparse, sparse + np.arange(200) % 3, np.arange(200) % 2 * 255, lines(200)[1]])

    first = told(73519)
    assert first == told(71000) and first["variance"][0] == pytest.approx(73519**2 / 200, rel=0.75)
    assert (first["low"][2], first["high"][2], first["mean"][2]) == (0, 255, 127.5)
    mean, deviation = first["mean"][3], first["variance"][3] ** 0.5
    assert (first["low"][3], first["high"][3]) == pytest.approx((mean - 3 * deviation, mean + 3 * deviation))


def test_the_counts_of_rare_classes_are_not_told(tmp_path):
    def told(*counts):
        return statistics(tmp_path, [np.ones(100), np.repeat([0, 1, 2], counts)], meaning="classes")

    assert told(58, 41, 1) == told(52, 41, 7) and told(58, 41, 1)["counts"] == pytest.approx([53.3, 43.3, 3.3], abs=0.1)
