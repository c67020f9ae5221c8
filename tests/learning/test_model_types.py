"""Each type of model on a real cluster, on a task where a constant answer scores badly."""

import hashlib
import io
import shutil

import numpy as np
import pytest

from orchestrator.errors import SpecError
from testbed.materials import mnist_file
from tests.support import reference
from tests.support.experiments import counts, experiment, one_device, plan_experiment, running, stream, table
from tests.support.workspace import unique_name

CNN = "28x28x1k5x5x1x6p0s1t1,28x28x6k2x2p0s2,14x14x6k4x4x6x12p0s1t0,32,10"
MODELS = {
    "nn": {"layers": "2,16,3", "functions": "mean_std,tanh,hard_sigmoid"},
    "approximation": {"layers": "2,32,2"},
    "classification": {"layers": "2,16,3"},
    "forecasting": {"layers": "8,16,1"},
    "image_classification": {"layers": "8x8x1k3x3x1x8s1t1,8x8x8k2s2,10"},
    "text_classification": {"layers": "6,16,2", "vocabulary": 12},
    "text_generation": {"layers": "3,32,7"},
    "auto_association": {"layers": "6,12,2,12,6"},
    "autoencoder": {"layers": "6,12,2,12,6"},
    "ae_classifier": {"layers": "6,12,2,12,6", "detector": {"k": 4, "alpha": 0.02}},
}
NETS = """
from torch import nn
from sizes import HIDDEN

def build(width, dropout, note):
    assert (width, dropout, note) == (64, 0.1, "007"), (width, dropout, note)
    hidden = nn.Linear(width, HIDDEN), nn.BatchNorm1d(HIDDEN), nn.Dropout(dropout), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(HIDDEN, 10))
"""


def data_for(kind):
    random_state = np.random.default_rng(0)
    x, tokens = random_state.uniform(-2, 2, (1000, 2)), random_state.integers(0, 12, (1000, 6))
    ring = np.digitize(np.hypot(*x.T), [1.3, 1.9])
    plane = 100 + x @ random_state.normal(0, 10, (2, 6))
    odd = random_state.random(1000) < 0.04
    return {
        "nn": table(x, np.eye(3)[ring]),
        "classification": table(x, ring),
        "approximation": table(x, 1e6 + 1e4 * x[:, 0] * x[:, 1], 1e4 * np.sin(x[:, 0])),
        "forecasting": table(np.lib.stride_tricks.sliding_window_view(300 + 20 * np.sin(np.arange(1008) / 2), 9)),
        "text_classification": table(tokens, (tokens == 3).any(axis=1)),
        "text_generation": table(tokens[:, :3] % 7, (tokens[:, 1] % 7 + 2) % 7),
        "ae_classifier": table(plane + odd[:, None] * random_state.normal(0, 40, (1000, 6)), odd),
    }.get(kind, table(plane))


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    models = {kind: {"type": kind, "optimizer": {"lr": 0.02}, **model} for kind, model in MODELS.items()}
    script = io.BytesIO()
    torch.jit.save(torch.jit.script(torch.nn.Sequential(torch.nn.Linear(64, 10))), script)
    checksum = hashlib.sha256(script.getvalue()).hexdigest()
    models["script"] = {"type": "classification", "torchscript": "net.pt", "checksum": checksum, "init": "zeros"}
    arguments = {"width": 64, "dropout": 0.1, "note": "007"}
    models["own"] = {"type": "classification", "factory": "nets:build", "args": arguments, "input": "1x8x8"}
    models["cnn"] = {"type": "image_classification", "layers": CNN, "optimizer": {"lr": 0.003}}
    models["weak"] = {"type": "classification", "layers": "64,4,10", "optimizer": {"lr": 0.01}}
    workers = {name: name for name in (*MODELS, "script")} | {f"{m}{n}": m for m in ("own", "cnn") for n in (1, 2)}
    workers |= {f"{voter}{n}": "weak" for voter in "vt" for n in range(3)}
    groups = {
        "owns": {"strategy": "fedavg", "members": ["own1", "own2"]},
        "cnns": {"strategy": "fedavg", "members": ["cnn1", "cnn2"]},
        "jury": {"strategy": "ensemble", "members": ["v0", "v1", "v2"]},
        "tiles": {"strategy": "ensemble", "members": ["t0", "t1", "t2"], "tiles": True},
    }
    files = {"net.pt": script.getvalue(), "nets.py": NETS, "sizes.py": "HIDDEN = 32"}
    yield from running(tmp_path_factory, one_device(unique_name(), models, workers, groups=groups), files)


def train_and_test(shared, name, epochs, **data):
    streams = [stream("s1", name)]
    phases = {"epochs": epochs, "streams": streams}, {"type": "prediction", "streams": streams}
    result = experiment(shared, *phases, data={"holdout": 0.2} | data)
    assert result.ok, result.record["error"]
    return result, result.record["phases"][1]


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_type_learns_what_a_constant_cannot(shared, kind):
    data = {} if kind == "image_classification" else {"path": shared.write("data.csv", data_for(kind)).name}
    data |= {"nn": {"label_columns": 3}, "approximation": {"label_columns": 2}}.get(kind, {})
    _, scored = train_and_test(shared, kind, 4 if kind == "ae_classifier" else 15, **data)
    if kind in ("approximation", "forecasting"):
        assert scored["r2"] > 0.97 and scored["accuracy"] is None and 0 < scored["mae"] < scored["rmse"]
    elif kind in ("auto_association", "autoencoder"):
        assert scored["rmse"] < 0.15 * np.loadtxt(shared.folder / "data.csv", delimiter=",").std(axis=0).mean()
    elif kind == "ae_classifier":
        assert scored["detection_rate"] > 0.6 and scored["false_alarm_rate"] < 0.05
    else:
        assert scored["accuracy"] > 0.85
    assert kind != "text_generation" or scored["perplexity"] < 1.1


def test_a_torchscript_file_trains_and_must_match_its_checksum(shared):
    result, scored = train_and_test(shared, "script", 10)
    assert scored["accuracy"] > 0.9
    assert reference.accuracy(reference.trained(result, "script", "script"), reference.digits()) > 0.9
    good = (shared.folder / "net.pt").read_bytes()
    shared.write("net.pt", good + b"\0")
    with pytest.raises(SpecError, match=r"models\.script\.checksum: .* has the SHA-256"):
        shared.project().plan()
    shared.write("net.pt", good)


def test_a_factorys_module_trains_in_a_group_that_also_shares_its_running_statistics(shared):
    training = {"epochs": 8, "streams": [stream("s1", "owns")]}
    streams = [stream("s1", "own1", "owns_server", rows=[0, 640]), stream("s2", "own2", rows=[0, 640])]
    result = experiment(shared, training, {"type": "prediction", "streams": streams})
    workers = result.record["phases"][1]["workers"]
    assert (workers["own1"]["loss"] + workers["owns_server"]["loss"]) / 2 == pytest.approx(workers["own2"]["loss"])
    assert reference.accuracy(reference.trained(result, "own", "owns").eval(), reference.digits()) > 0.9


def test_a_module_of_the_wrong_shape_is_named(shared):
    shared.write("three.csv", table(np.random.default_rng(0).random((90, 64)), np.arange(90) % 3))
    result = experiment(shared, {"streams": [stream("s1", "script")]}, data={"path": "three.csv"})
    assert "the model script gives 10 outputs for a row, and the data needs 3" in result.record["error"]


def test_an_ensemble_trains_alone_and_puts_each_row_to_a_vote(shared, torch):
    streams = [stream("s1", "jury")]
    result = experiment(shared, {"epochs": 4, "streams": streams}, {"type": "prediction", "streams": streams})
    rows, scored = reference.digits(), result.record["phases"][1]
    chances = torch.stack([reference.trained(result, "weak", f"v{n}")(rows[:, :-1]) for n in range(3)])
    sureness, choices = chances.max(dim=2)
    tallies = (torch.nn.functional.one_hot(choices, 10) * (1 + sureness[..., None] / 10)).sum(dim=0)
    expected = (tallies.argmax(dim=1) == rows[:, -1]).float().mean().item()
    assert scored["accuracy"] == scored["votes"]["jury"]["accuracy"] == pytest.approx(expected)
    assert scored["accuracy"] > max(worker["accuracy"] for worker in scored["workers"].values())
    assert (counts(scored), scored["votes"]["jury"]["samples"]) == (3 * 57, 1797)


def test_tiles_vote_on_rows_at_the_same_place_in_their_streams(shared):
    rows = reference.digits().numpy()[:600]
    shared.write("tiles.csv", table(np.vstack([rows, rows])))
    streams = [stream("s1", "t0", "t1", rows=[0, 600]), stream("s2", "t2", rows=[600, 1200])]
    phases = {"streams": streams}, {"type": "prediction", "streams": streams}
    record = experiment(shared, *phases, data={"path": "tiles.csv"}).record
    vote = record["phases"][1]["votes"]["tiles"]
    assert (vote["samples"], vote["votes"], record["notices"]) == (600, 1800, [])
    streams[1]["rows"] = [601, 1200]
    assert "disagree on the labels" in experiment(shared, *phases, data={"path": "tiles.csv"}).record["notices"][0]


def test_a_cnn_on_mnist_is_within_three_points_of_one_process(shared, torch):
    shutil.copy(mnist_file(), shared.folder / "mnist.csv")
    result, scored = train_and_test(shared, "cnns", 6, path="mnist.csv")
    rows = reference.rows_of(mnist_file())[np.random.RandomState([0, 0, 0]).permutation(5000)]
    alone = reference.untrained(result, "cnn", "cnns")
    reference.train(alone, rows[:4000].split(32) * 6, torch.optim.Adam(alone.parameters(), lr=0.003))
    assert reference.accuracy(reference.trained(result, "cnn", "cnns"), rows[4000:]) == pytest.approx(
        scored["accuracy"]
    )
    assert scored["accuracy"] > reference.accuracy(alone, rows[4000:]) - 0.03 > 0.9


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("text_classification", table(np.full((4, 6), 12), [0, 1, 0, 1]), "token ids up to 12, and the model knows 12"),
        ("text_generation", table(np.ones((4, 3)), [0.5] * 4), "labels of data.csv are not token ids"),
        ("approximation", table(np.ones((4, 3))), "output width is 2, but data.csv has 1 label columns"),
        ("ae_classifier", table(np.ones((4, 6)), [1, 2, 1, 2]), "label anomalies 1 and normal rows 0"),
    ],
)
def test_data_that_does_not_suit_the_model_is_refused(shared, name, text, message):
    shared.write("data.csv", text)
    with pytest.raises(SpecError, match=message):
        plan_experiment(shared, {"streams": [stream("s1", name)]}, data={"path": "data.csv"}).project().plan()
    del shared.spec["experiment"]
    shared.save()
