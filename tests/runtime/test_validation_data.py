"""A file of its own to validate on."""

import numpy as np
import pandas as pd
import pytest

from orchestrator.compiler.build import check
from orchestrator.errors import SpecError
from orchestrator.results.recipe import Recipe
from orchestrator.spec.load import load_cluster
from tests.support.experiments import experiment, one_device, plan_experiment, running, stream
from tests.support.specs import checked, scoring
from tests.support.workspace import unique_name

MODEL = {"type": "classification", "layers": [2, 8, 3], "optimizer": {"lr": 0.02}}
LINES = """
from orchestrator.runtime.task import Task

class Lines(Task):
    def parse(self, record):
        x, y, kind = record.split()
        return [float(x), float(y)], "abc".index(kind)
"""


def blobs(rows, seed, kinds="abc"):
    random_state = np.random.default_rng(seed)
    centres = np.arange(rows) % len(kinds)
    x, y = random_state.normal([2 * centres, -centres], 1).round(3)
    return pd.DataFrame({"kind": [kinds[each] for each in centres], "x": x, "y": y})


TRAIN, VALID = blobs(300, 0), blobs(75, 1).query("kind != 'a'")
FILES = {
    "train.csv": TRAIN.to_csv(index=False),
    "valid.csv": VALID[["y", "x", "kind"]].to_csv(index=False),
    "short.txt": TRAIN[["x", "y", "kind"]].to_csv(index=False, header=False, sep=" "),
    "long.txt": VALID[["x", "y", "kind"]].to_csv(index=False, header=False, sep=" ", float_format="%.12f"),
    "mine.py": LINES,
}
DATA = {"path": "train.csv", "label": "kind"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    own = tmp_path_factory.mktemp("on device") / "own.csv"
    own.write_text(FILES["train.csv"])
    models = {"m": MODEL, "lines": MODEL | {"task": "mine:Lines"}}
    spec = one_device(unique_name(), models, {"m": "m", "lines": "lines", "w1": "m", "w2": "m"})
    spec["sources"]["own"] = {"device": "box", "file": str(own)}
    spec["groups"] = {"fed": {"strategy": "fedavg", "members": ["w1", "w2"], "every": 2}}
    yield from running(tmp_path_factory, spec, FILES)


@pytest.fixture
def files(workspace):
    for name, content in FILES.items():
        workspace.write(name, content)
    return workspace


@pytest.mark.parametrize(
    ("name", "streams", "data", "file"),
    [
        ("m", [stream("s1", "m")], DATA, "valid.csv"),
        ("m", [stream("s1", "m")], DATA | {"holdout": 0.2}, {"path": "valid.csv", "label": -1}),
        ("m", [stream("own", "m")], DATA | {"path": None}, "valid.csv"),
        ("fed", [stream("s1", "w1"), stream("s2", "w2")], DATA, "valid.csv"),
        ("lines", [stream("s1", "lines")], {"path": "short.txt", "raw": True}, "long.txt"),
        ("lines", [stream("s1", "lines")], {"path": "long.txt", "raw": True}, "short.txt"),
    ],
)
def test_the_last_validation_scores_what_a_prediction_of_the_file_does(shared, name, streams, data, file):
    training = {"epochs": 3, "streams": streams, "validation_data": file}
    result = experiment(shared, training, scoring(file, streams=[stream("s1", streams[0]["workers"][0])]), data=data)
    validations, test = result.record["phases"][0]["validation"][name], result.phases[1]
    assert len(validations) == 3
    assert (validations[-1]["accuracy"], validations[-1]["loss"]) == pytest.approx((test.accuracy, test.loss))


def test_it_takes_no_rows_from_training_and_counts_in_the_recipe_by_its_content(files):
    first = checked(files, MODEL, DATA, {"validation_data": "valid.csv"})
    (only,) = first.experiment.phases[0].streams
    assert (only.start, only.stop, only.held) == (0, 300, (0, 50))
    files.write("moved.csv", FILES["valid.csv"])
    assert Recipe.of(checked(files, MODEL, DATA, {"validation_data": "moved.csv"})) == Recipe.of(first)
    files.write("moved.csv", VALID.assign(x=0.5).to_csv(index=False))
    assert Recipe.of(checked(files, MODEL, DATA, {"validation_data": "moved.csv"})) != Recipe.of(first)


@pytest.mark.parametrize(
    ("phase", "more", "message"),
    [
        ({"validation_rows": [0, 9]}, {}, "`validation_rows` already says"),
        ({"type": "prediction"}, {}, "validation_data: this is for training phases"),
        ({}, {"playbook": "nerlnet"}, "stock Nerlnet cannot give a phase its own `validation_data`"),
        ({"validation_data": {"path": "valid.csv", "holdout": 0.5}}, {}, "scores every row"),
        ({"validation_data": "vlaid.csv"}, {}, "did you mean 'valid.csv'"),
        ({"validation_data": "new.csv"}, {}, "classes that the training data lacks: d"),
        ({"validation_data": "other.csv"}, {}, "no column for the feature 'y' of train.csv"),
        ({"validation_data": {"path": "valid.csv", "columns": "x"}}, {}, "has 1 features, and the training data has 2"),
    ],
)
def test_what_cannot_be_right_is_refused(files, phase, more, message):
    files.write("new.csv", blobs(9, 0, "abd").to_csv(index=False))
    files.write("other.csv", VALID.rename(columns={"y": "z"}).to_csv(index=False))
    with pytest.raises(SpecError, match=message):
        checked(files, MODEL, DATA, {"validation_data": "valid.csv"} | phase, **more)


def test_a_spec_compiles_without_either_file(workspace):
    workspace.spec = one_device("absent", {"m": MODEL})
    phase = {"streams": [stream("s1", "m")], "validation_data": "valid.csv"}
    plan_experiment(workspace, phase, data={"path": "train.csv", "rows": 300, "features": 2, "classes": 3})
    assert check(load_cluster(workspace.path)).experiment.phases[0].controls.validate
