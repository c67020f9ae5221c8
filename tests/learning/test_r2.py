"""R2 is the plain mean over the targets that vary, wherever their values lie."""

import numpy as np
import pytest

from orchestrator.runtime.server.scores import scores
from tests.support.experiments import experiment, one_device, running, stream
from tests.support.workspace import unique_name

X, NOISE = np.random.default_rng(0).normal(size=(2, 403, 3))
TARGETS = {
    "unequal": [1000 * X[:, 0] + 5e4, 0.01 * NOISE[:, 0], X[:, 1]],
    "far": [1.7e6 + X[:, 0] + NOISE[:, 0] / 2] * 3,
    "constant": [X[:, 0], np.full(403, 0.1), X[:, 1] + NOISE[:, 1]],
}


def r2(given, right):
    given, right = (np.asarray(each, "f4").astype(float)[:, np.ptp(right, axis=0) > 0] for each in (given, right))
    return np.mean(1 - np.square(given - right).mean(axis=0) / right.var(axis=0))


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    model = {"type": "approximation", "layers": [3, 8, 3], "optimizer": {"lr": 0.02}}
    groups = {"fed": {"strategy": "fedavg", "members": ["a", "b"]}}
    yield from running(tmp_path_factory, one_device(unique_name(), {"m": model}, {"a": "m", "b": "m"}, groups=groups))


@pytest.mark.parametrize("name", TARGETS)
def test_a_phase_its_workers_and_its_validation_agree_with_the_predictions(shared, name):
    np.savetxt(shared.folder / "rows.csv", np.column_stack([X, *TARGETS[name]]), "%.9g", ",")
    streams = [stream("s1", "fed")]
    phases = {"epochs": 8, "validation": "every_epoch", "streams": streams}, {"type": "prediction", "streams": streams}
    result = experiment(shared, *phases, data={"path": "rows.csv", "label_columns": 3, "holdout": 0.2})
    (trained, tested), lines = result.record["phases"], result.predictions()
    for part, own in ((tested, lines), (tested["workers"]["a"], lines[lines.worker == "a"])):
        expected = r2(own.filter(like="prediction").to_numpy(), own.filter(like="label").to_numpy())
        assert 0.3 < part["r2"] == pytest.approx(expected, abs=1e-9) and expected < 0.9
    assert trained["validation"]["fed"][-1]["r2"] == pytest.approx(tested["r2"], abs=1e-3)


@pytest.mark.parametrize(("targets", "offset", "is_known"), [(1, 5, True), (1, 1.7e6, False), (2, 5, False)])
def test_sums_of_format_1_give_the_right_r2_or_none(torch, targets, offset, is_known):
    from orchestrator.domain.model import Loss, Model, Optimizer
    from orchestrator.runtime.learning.score_sums import Answers, ScoreSums

    right, given = ((offset + each[:, :targets]).astype("f4").astype(float) for each in (X, X + NOISE / 2))
    missed = np.square(given - right)[:200].sum()
    old = {"values": 200 * targets, "absolute": 1.0, "squared": missed, "estimated": 200, "missed": missed}
    old |= {"target_sums": right[:200].sum(axis=0).tolist(), "target_squares": np.square(right[:200]).sum()}
    tally = ScoreSums(None, Model("m", "approximation", (), Loss("mse"), Optimizer.of("adam")))
    tally.restore(old)
    for rows in (slice(200, 300), slice(300, None)):
        tally.add(Answers(torch.tensor(given[rows]), torch.zeros(0), torch.tensor(right[rows])))
        tally.restore(tally.to_json())
    found = scores([tally.to_json()])
    assert found.get("r2") == (pytest.approx(r2(given, right)) if is_known else None)
    assert found["rmse"] == pytest.approx(np.square(given - right).mean() ** 0.5)
