"""The same seed gives the weights that were recorded for it. See fixtures/README.md."""

import os

import numpy as np
import pytest

from tests.support import reference
from tests.support.experiments import experiment, one_device, running, stream
from tests.support.workspace import ROOT, unique_name

RECORDED = ROOT / "tests/fixtures/seeded-weights.npz"
GROUPS = {
    "fedavg": {"strategy": "fedavg", "every": 3},
    "fedprox": {"strategy": "fedavg", "every": 2, "fraction": 0.6, "proximal": 0.1, "server_optimizer": "sgd"},
    "sharded": {"strategy": "parameter_server", "shards": 2},
    "ring": {"strategy": "allreduce"},
    "stages": {"strategy": "pipeline"},
}


def cluster():
    model = {"type": "classification", "layers": "64,6,6,10", "optimizer": {"type": "sgd", "lr": 0.05, "momentum": 0.5}}
    groups = {name: group | {"members": [f"{name}{n}" for n in range(3)]} for name, group in GROUPS.items()}
    workers = {member: "mlp" for group in groups.values() for member in group["members"]} | {"lone": "mlp"}
    return one_device(unique_name(), {"mlp": model}, workers, groups=groups, network="trusted")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    yield from running(tmp_path_factory, cluster())


def streams_of(team, feeding):
    if feeding == "one source" or team in ("lone", "stages"):
        return [stream("s1", team, rows=[0, 500 if feeding == "one source" else 333])]
    return [stream("s1", f"{team}0", f"{team}2", rows=[0, 410]), stream("s2", f"{team}1", rows=[410, 500])]


@pytest.mark.parametrize("feeding", ["one source", "uneven sources"])
@pytest.mark.parametrize("team", [*GROUPS, "lone"])
def test_a_seed_gives_the_recorded_weights(shared, team, feeding):
    phase = {"epochs": 3, "streams": streams_of(team, feeding), "validation": "every_epoch"}
    result = experiment(shared, phase, seed=7, data={"holdout": 0.2})
    assert result.ok, result.record["error"]
    tensors = reference.trained(result, "mlp", team).state_dict()
    weights = np.concatenate([tensors[name].numpy().ravel() for name in sorted(tensors)]).astype("float32")
    recorded = dict(np.load(RECORDED)) if RECORDED.exists() else {}
    if os.environ.get("DEPLOY_RECORD_WEIGHTS"):
        np.savez_compressed(RECORDED, **recorded | {f"{team}, {feeding}": weights})
        pytest.skip("recorded, and not compared")
    # Processors round differently, so the last bits may differ between machines.
    np.testing.assert_allclose(weights, recorded[f"{team}, {feeding}"], atol=1e-5, rtol=1e-5)
