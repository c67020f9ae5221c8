"""A run trains, scores and predicts on the rows that its saved partition says."""

import json

import numpy as np
import pandas as pd
import pytest

from orchestrator.protocol.tensor_files import unpack
from orchestrator.results.report.page import write_report
from testbed.partitions import shares
from tests.support.experiments import experiment, one_device, running, stream

CHANCE = np.random.RandomState(0)
USERS = CHANCE.permutation(np.repeat(["<b>a</b>", "b", "c", "d", "e"], [70, 30, 9, 2, 1]))
X, Y = CHANCE.normal(size=(len(USERS), 3)).round(3), CHANCE.randint(3, size=len(USERS))
RATE = 0.5


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    model = {"type": "classification", "layers": [3, 3], "optimizer": {"type": "sgd", "lr": RATE}}
    group = {"strategy": "fedavg", "members": ["w1", "w2"], "participants": 5}
    spec = one_device("saved", {"m": model}, {"w1": "m", "w2": "m"}, groups={"fed": group})
    table = pd.DataFrame({"a": X[:, 0], "user": USERS, "b": X[:, 1], "c": X[:, 2], "y": Y})
    yield from running(tmp_path_factory, spec, {"users.csv": table.to_csv(index=False)})


def run(shared, rounds, seed):
    streams = [stream("s1", "fed")]
    training = {"streams": streams, "rounds": rounds, "split": {"by": "user"}, "participant_holdout": 0.3}
    data = {"path": "users.csv", "holdout": 0.4}
    test = {"type": "prediction", "streams": streams}
    return experiment(shared, training, test, data=data, seed=seed, partition_seed=3, batch_size=100)


def weights(result):
    tensors = unpack((result.folder / "weights/fed.safetensors").read_bytes())[0]
    return {name: np.frombuffer(each.content, "<f4").reshape(each.shape) for name, each in tensors.items()}


def test_a_split_by_a_column_is_what_a_plain_replay_of_its_file_gives(shared):
    first, second, other = run(shared, 1, seed=7), run(shared, 2, seed=7), run(shared, 1, seed=8)
    trained, held = shares(first.folder, "p0", "fed"), shares(first.folder, "p0", "fed", held_out=True)
    assert [set(USERS[own + out]) for own, out in zip(trained, held, strict=True)] == [{x} for x in sorted(set(USERS))]
    assert shares(other.folder, "p0", "fed") == trained

    rows = np.concatenate(trained)
    before, after = weights(first), weights(second)
    assert before["body.scale.offset"] == pytest.approx(X[rows].mean(axis=0), abs=1e-5)
    # With one batch for each participant, a round is one step on all their rows.
    [weight], [bias] = ([name for name in before if name.endswith(end)] for end in (".weight", ".bias"))
    inputs = (X[rows] - X[rows].mean(axis=0)) / X[rows].std(axis=0)
    odds = np.exp(inputs @ before[weight].T + before[bias])
    errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(3)[Y[rows]]
    assert after[weight] == pytest.approx(before[weight] - RATE * errors.T @ inputs / len(rows), abs=1e-5)

    scored = pd.read_csv(first.folder / "participants/p0/fed.csv").set_index("participant").samples
    assert [scored.get(number, 0) for number in range(5)] == list(map(len, held))
    for result in (first, other):
        found = result.predictions()
        assert sorted([*found.row, *rows, *(row for own in held for row in own)]) == list(range(len(USERS)))
        assert found.label.astype(int).tolist() == Y[found.row].tolist()

    page = write_report([first]).read_text()
    [summary] = (json.loads(path.read_bytes()) for path in first.folder.glob("partitions/p0/*.json"))
    assert summary["split"] == "{by: user}" and "<b>a</b>" not in page
    assert f"&lt;b&gt;a&lt;/b&gt;: {(Y[trained[0]] == 2).sum()} rows of class 2" in page
