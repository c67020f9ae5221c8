"""A setting that could do nothing is refused at its place."""

import json

import numpy as np
import pytest

from orchestrator.errors import SpecError
from orchestrator.importer.translate import import_spec
from tests.support.experiments import stream, table
from tests.support.specs import checked, scoring
from tests.support.stock import save, stock_files

DENSE, TASK = {"type": "classification", "layers": [4, 2]}, {"task": "mine:Mine"}
X, Y = np.arange(80).reshape(20, 4), np.arange(20) % 2


@pytest.fixture
def files(workspace):
    workspace.write("mine.py", "class Mine: ...")
    workspace.write("rows.csv", table(X, Y))
    np.savez(workspace.folder / "grey.npz", a=X.reshape(20, 2, 2), b=Y)
    return workspace


def refusal(files, model, data=None, phase=None, **more):
    with pytest.raises(SpecError) as caught:
        checked(files, model, {"path": "rows.csv"} | (data or {}), phase or {}, **more)
    [problem] = caught.value.problems
    return problem.key


@pytest.mark.parametrize(
    "setting", [{"l1": 1}, {"l2": 1}, {"optimizer": "sgd"}, {"loss": "mse"}, {"init": "zeros"}, {"epochs_per_batch": 2}]
)
def test_a_task_alone_takes_nothing_that_is_for_weights(files, setting):
    assert refusal(files, TASK | setting) == f"models.m.{next(iter(setting))}"
    checked(files, DENSE | TASK | setting, {"path": "rows.csv"}, {})


@pytest.mark.parametrize("setting", [{"optimizer": "sgd"}, {"loss": "mse"}])
def test_a_phases_override_needs_one_model_with_weights(files, setting):
    assert refusal(files, TASK, phase=setting).endswith(next(iter(setting)))
    checked(files, {"m": TASK, "net": DENSE}, {"path": "rows.csv"}, setting | {"streams": [stream("s1", "m", "net")]})


@pytest.mark.parametrize("setting", [{"proximal": 5}, {"server_optimizer": "sgd"}])
def test_averaging_has_no_settings_for_a_tasks_matrices(files, setting):
    groups = {"g": {"strategy": "fedavg", "members": ["m", "n"]} | setting}
    assert refusal(files, TASK, workers={"m": "m", "n": "m"}, groups=groups) == f"groups.g.{next(iter(setting))}"


def test_a_vocabulary_needs_an_embedding(files):
    assert refusal(files, DENSE | {"vocabulary": 50}) == "models.m.vocabulary"


@pytest.mark.parametrize("setting", [{"image": "2x2"}, {"arrays": "x"}, {"channels_first": True}])
def test_a_table_takes_no_keys_of_other_forms(files, setting):
    key = next(iter(setting))
    assert refusal(files, DENSE, setting) == f"experiment.data.{key}"
    assert refusal(files, DENSE, phase={"data": {"path": "rows.csv"} | setting}).endswith(f".data.{key}")


def test_keys_that_one_file_follows_or_meets_are_kept(files):
    pictures = {"path": "grey.npz", "arrays": ["a", "b"], "image": "2x2x1", "channels_first": True}
    checked(files, DENSE, pictures, {}, scoring("rows.csv"))
    assert refusal(files, DENSE, pictures | {"image": "4x4"}) == "experiment.data.image"
    assert "Leave out `image`" in files.cli("data", "rows.csv", "--image", "2x2", code=2).stderr


def test_raw_lines_have_no_columns_to_choose(files):
    assert refusal(files, TASK, {"raw": True, "label": 0}) == "experiment.data.label"


def test_the_experiments_type_may_not_contradict_the_models(files):
    checked(files, {"type": "nn", "layers": [4, 1]}, {"path": "rows.csv"}, {})
    files.spec["experiment"]["type"] = "regression"
    files.save().project().compile(files.folder / "out")
    files.spec["models"]["m"] = DENSE
    with pytest.raises(SpecError, match=r"experiment\.type: this is for models of type nn"):
        files.save().project().compile(files.folder / "out")


def test_nerlnet_files_with_such_a_type_are_still_imported(workspace):
    files = stock_files()
    files["exp"]["experimentType"] = "regression"
    for model in files["dc"]["model_sha"].values():
        model["modelType"] = "2"
    assert any("experimentType" in note for note in import_spec(save(workspace, files), workspace.path))
    exp = workspace.project().compile(workspace.folder / "out")[2]
    assert json.loads(exp.read_bytes())["experimentType"] == "classification"
