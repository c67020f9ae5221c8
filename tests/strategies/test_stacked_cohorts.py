"""Participants that train side by side, against the same ones trained in turn."""

import numpy as np
import pytest

from tests.support.experiments import running, table
from tests.support.workspace import unique_name

X = np.random.default_rng(0).normal(size=(400, 4))
CLASSES = X[:, :3].argmax(axis=1)
GROUP = {"strategy": "fedavg", "members": ["w1", "w2"], "participants": 23, "fraction": 0.5}
PHASE = {"name": "train", "type": "training", "rounds": 4, "streams": [{"source": "s", "workers": "fed"}]}
SGD = {"type": "sgd", "lr": 0.1}
IN_TURN = {"clip_norm": 1e9}  # It never clips, and rules the stack out.


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, torch):
    spec = {
        "name": unique_name(),
        "devices": {"box": {}},
        "sources": {"s": {"device": "box"}},
        "clients": {"c": {"device": "box", "workers": {"w1": "net", "w2": "net"}}},
        "models": {"net": {"type": "classification", "layers": [4, 6, 3]}},
        "groups": {"fed": GROUP},
    }
    yield from running(tmp_path_factory, spec, {"table.csv": table(X, CLASSES)})


def run(workspace, group, phase, optimizer, data="table.csv"):
    workspace.spec["groups"]["fed"] = GROUP | group
    phases = [PHASE | phase | {"optimizer": optimizer}]
    workspace.spec["experiment"] = {"data": data, "batch_size": 4, "phases": phases}
    return workspace.save().project().run()


@pytest.mark.parametrize(
    ("group", "phase", "optimizer"),
    [
        ({"local_epochs": 3}, {"split": {"dirichlet": 1}, "end": {"max_rounds": 3}}, SGD),
        ({"every": 7, "proximal": 0.5, "aggregate": "median"}, {"split": {"shards": 2}}, SGD | {"schedule": "cosine"}),
    ],
)
def test_both_ways_give_the_same_weights_and_record(cluster, torch, group, phase, optimizer):
    from safetensors.torch import load_file

    results = [run(cluster, group, phase, each) for each in (optimizer, optimizer | IN_TURN)]
    assert [each.error for each in results] == [None, None]
    torch.testing.assert_close(*(load_file(each.folder / "weights/fed.safetensors") for each in results))
    stacked, in_turn = (each.phases[0] for each in results)
    assert stacked.epoch_losses == pytest.approx(in_turn.epoch_losses, rel=1e-5)
    assert stacked.scores() == pytest.approx(in_turn.scores(), rel=1e-5)
    for key in ("confusion", "samples", "batches", "groups"):
        assert getattr(stacked, key) == getattr(in_turn, key), key


def test_a_loss_that_is_not_finite_names_its_participant(cluster):
    values = np.ones(len(X))
    values[np.arange(len(X)) % 20 == 13] = 1e30
    cluster.write("values.csv", "a,b,c,d,owner,y\n" + table(np.column_stack([X, np.arange(len(X)) % 20]), values))
    classifier, cluster.spec["models"]["net"] = cluster.spec["models"]["net"], {"type": "nn", "layers": [4, 1]}
    data = {"path": "values.csv", "columns": list("abcd")}
    result = run(cluster, {"participants": 20, "fraction": 1}, {"split": {"by": "owner"}}, SGD, data)
    cluster.spec["models"]["net"] = classifier
    assert "participant 13: its loss became inf" in result.error
