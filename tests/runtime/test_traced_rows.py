"""A prediction's `row` is never wrong, whatever a task's preprocess does to the rows."""

import numpy as np
import pytest

from tests.support.experiments import experiment, one_device, running, stream, table
from tests.support.workspace import unique_name

CODE = """
import numpy as np, torch

def picked(batch, chosen):
    return batch.features[chosen] / 2, batch.labels[chosen] * 1

def in_numpy(batch, choose):
    features, labels = batch.features.numpy(), batch.labels.numpy()
    return features[choose(features)] / 2, labels[choose(features)]

def shuffled_in_place(batch):
    order = torch.randperm(len(batch.labels))
    batch.features[:], batch.labels[:] = batch.features[order] / 2, batch.labels[order]
    return batch

HOOKS = {
    "scales": lambda b: (b.features / 2, (b.labels.double() + 1).log().exp().round().float() - 1),
    "numpy_scales": lambda b: (b.features.numpy() / 2, b.labels.numpy()),
    "sorts": lambda b: picked(b, b.features[:, 1].argsort()),
    "flips": lambda b: (b.features.flip(0) / 2, torch.flip(b.labels, dims=[0])),
    "filters": lambda b: picked(b, b.features[:, 0] % 3 > 0),
    "numpy_sorts": lambda b: in_numpy(b, lambda x: x[:, 1].argsort()),
    "numpy_filters": lambda b: in_numpy(b, lambda x: x[:, 0] % 3 > 0),
    "doubles": lambda b: (torch.cat([b.features] * 2) / 2, torch.cat([b.labels] * 2)),
    "in_place": shuffled_in_place,
}

class Echo:
    '''Both the first feature and the label are the number of the row.'''
    def preprocess(self, batch):
        return HOOKS[self.context.config["hook"]](batch)

    def predict(self, batch):
        return 2 * batch.features[:, :1]
"""
ALL = list(range(96))
KEPT = [row for row in ALL if row % 3]
TRACED = {"scales": ALL, "numpy_scales": ALL, "sorts": ALL, "flips": ALL, "filters": KEPT}
UNTRACED = {"numpy_sorts": ALL, "numpy_filters": KEPT, "doubles": sorted(2 * ALL), "in_place": ALL}
VOTES = {
    "mixed": ["sorts", "flips", "filters"],
    "grown": ["doubles", "doubles"],
    "reordered": ["scales", "numpy_sorts"],
    "shrunk": ["scales", "numpy_filters"],
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    models = {x: {"type": "approximation", "task": "mine:Echo", "config": {"hook": x}} for x in TRACED | UNTRACED}
    members = {group: {f"{group}{n}": hook for n, hook in enumerate(hooks)} for group, hooks in VOTES.items()}
    workers = {name: name for name in models} | {name: hook for each in members.values() for name, hook in each.items()}
    groups = {group: {"strategy": "ensemble", "members": list(each)} for group, each in members.items()}
    spec = one_device(unique_name(), models, workers, groups=groups)
    spec["sources"]["s1"]["policy"] = "casting"
    rows = table(ALL, np.random.default_rng(0).permutation(96), ALL)
    yield from running(tmp_path_factory, spec, {"mine.py": CODE, "rows.csv": rows})


def predict(shared, *workers, source="s1"):
    phase = {"type": "prediction", "streams": [stream(source, *workers)]}
    return experiment(shared, phase, data={"path": "rows.csv"}, batch_size=16)


def test_a_row_is_named_rightly_or_not_at_all_and_every_answer_is_written(shared):
    result = predict(shared, *TRACED, *UNTRACED)
    assert result.ok, result.error
    for worker, lines in result.predictions().groupby("worker"):
        assert sorted(lines.label) == sorted(lines.prediction) == (TRACED | UNTRACED)[worker], worker
        assert lines.row.tolist() == lines.label.tolist() if worker in TRACED else lines.row.isna().all(), worker
    assert set(result.predictions().worker) == {*TRACED, *UNTRACED}


def test_an_ensemble_votes_on_one_row_at_a_time_whatever_order_its_members_have(shared):
    result = predict(shared, "mixed", "grown")
    assert result.ok and not result.record["notices"], result.error
    votes, lines = result.record["phases"][0]["votes"], result.predictions()
    assert [(each["samples"], each["votes"], each["mae"]) for each in votes.values()] == [(96, 256, 0), (192, 384, 0)]
    assert lines[lines.worker == "mixed"].row.tolist() == lines[lines.worker == "mixed"].prediction.tolist() == ALL
    assert lines[lines.worker == "grown"].row.isna().all()


@pytest.mark.parametrize("group", ["reordered", "shrunk"])
def test_a_vote_on_different_rows_that_cannot_be_traced_is_refused(shared, group):
    assert "cannot be traced. Pick rows by indexing" in predict(shared, group).error


def test_untraced_rows_of_a_sources_own_file_stay_on_its_device(workspace):
    model = {"type": "approximation", "task": "mine:Echo", "config": {"hook": "numpy_filters"}}
    groups = {"both": {"strategy": "ensemble", "members": ["a", "b"]}}
    workspace.spec = one_device(unique_name(), {"m": model}, {"a": "m", "b": "m"}, groups=groups)
    workspace.spec["sources"]["s2"]["file"] = str(workspace.write("own.csv", table(ALL, ALL, ALL)))
    workspace.write("mine.py", CODE)
    workspace.save().project().up()
    result = experiment(workspace, {"type": "prediction", "streams": [stream("s2", "both")]}, data={"path": None})
    assert result.ok and result.record["phases"][0]["votes"]["both"]["samples"] == len(KEPT)
    assert not list(result.folder.glob("predictions/*"))
