"""Which rows reach which source."""

import os
from pathlib import Path

import numpy as np
import pytest

from orchestrator.errors import SpecError
from orchestrator.protocol.tensor_files import unpack
from tests.support.experiments import experiment, running, stream, table
from tests.support.workspace import DIGITS, unique_name

ROWS = np.loadtxt(DIGITS / "digits.csv", delimiter=",")
SORTED = ROWS[np.argsort(ROWS[:, -1], kind="stable")]
PAIRED = [stream("s", "w", paired=True)]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    own = tmp_path_factory.mktemp("on device") / "own é.csv"
    spec = {
        "name": unique_name(),
        "devices": {"hub": {}, "edge": {"count": 3}},
        "sources": {"s": {"device": "edge"}, "own": {"device": "hub", "file": str(own)}},
        "clients": {"c": {"device": "edge", "workers": {"w": "mlp"}}},
        "models": {"mlp": {"type": "classification", "layers": "64,32,10", "optimizer": {"lr": 0.01}}},
        "groups": {"fed": {"strategy": "fedavg", "members": "w", "every": 2}},
    }
    yield from running(tmp_path_factory, spec, {"sorted.csv": table(SORTED)})


@pytest.fixture(autouse=True)
def without_earlier_pieces(shared):
    for path in shared.slot("hub").parent.glob("*/data/*"):
        path.unlink()


def pieces(workspace, device):
    return {path: np.fromfile(path, "<f4").reshape(-1, 65) for path in (workspace.slot(device) / "data").iterdir()}


def test_rows_sorted_by_class_train_well_and_each_source_gets_its_own_once(shared):
    phases = {"epochs": 8, "streams": PAIRED}, {"type": "prediction", "streams": PAIRED}
    assert experiment(shared, *phases, data={"path": "sorted.csv"}).phases[1].accuracy > 0.95
    held = [pieces(shared, f"edge{n}") for n in (1, 2, 3)]
    assert [[len(rows) for rows in each.values()] for each in held] == [[599]] * 3
    assert sorted(row for each in held for rows in each.values() for row in rows.tolist()) == sorted(ROWS.tolist())
    times = {path: path.stat().st_mtime_ns for each in held for path in each}
    assert experiment(shared, {"streams": PAIRED}, data={"path": "sorted.csv"}).ok
    assert {path: path.stat().st_mtime_ns for path in times} == times


@pytest.mark.parametrize(("alpha", "low", "high"), [(0.05, 0.8, 1), (1000, 0.33, 0.38)])
def test_a_dirichlet_split_skews_the_classes_as_much_as_asked(shared, alpha, low, high):
    result = experiment(shared, {"streams": PAIRED, "split": {"dirichlet": alpha}})
    labels = [next(iter(pieces(shared, f"edge{n}").values()))[:, -1].astype(int) for n in (1, 2, 3)]
    counts = np.array([np.bincount(each, minlength=10) for each in labels])
    assert counts.sum(axis=0).tolist() == np.bincount(ROWS[:, -1].astype(int)).tolist()
    assert low <= (counts.max(axis=0) / counts.sum(axis=0)).mean() <= high
    assert [worker.samples for worker in result.phases[0].workers.values()] == counts.sum(axis=1).tolist()


def test_a_sources_own_file_trains_alike_and_no_row_reaches_the_operator(shared):
    def run(source):
        streams = [stream(source, "w")]
        phases = {"epochs": 3, "streams": streams}, {"type": "prediction", "streams": streams}
        return experiment(shared, *phases, data={"holdout": 0.2})

    own, cache = Path(shared.spec["sources"]["own"]["file"]), Path(os.environ["DEPLOY_CACHE"], "data")
    own.write_text("A title\n" + table(ROWS).replace(",", "\t"))
    converted = set(cache.glob("*.f32"))
    there = run("own")
    assert set(cache.glob("*.f32")) == converted and not list(there.folder.glob("predictions/*"))
    here = run("s1")
    assert sorted(x.tolist() for x in pieces(shared, "hub").values()) == sorted(
        x.tolist() for x in pieces(shared, "edge1").values()
    )
    scalings = [unpack((each.folder / "weights/fed.safetensors").read_bytes())[0] for each in (there, here)]
    offsets = [np.frombuffer(each["body.scale.offset"].content, "<f4") for each in scalings]
    assert offsets[0] == pytest.approx(offsets[1], abs=0.1) and there.phases[1].accuracy > 0.9

    own.write_text(table(ROWS[:5]) + "1,2\n")
    with pytest.raises(SpecError, match=r"hub:.*own é.csv:6: this row is too long or too short"):
        run("own")
