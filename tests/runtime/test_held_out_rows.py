"""Rows that are tested on take no part in training, and none in deciding when it ends."""

import json

import numpy as np
import pytest

from orchestrator.errors import SpecError
from tests.support import reference
from tests.support.experiments import counts, experiment, one_device, plan_experiment, running, stream, table
from tests.support.specs import checked, scoring
from tests.support.workspace import unique_name

CODE = """
import json, pathlib

class Spy:
    '''The first feature is the number of the row.'''
    def preprocess(self, batch):
        context = self.context
        with pathlib.Path(context.config["log"], context.name).open("a") as log:
            print(json.dumps([context.phase, context.is_training, batch.features[:, 0].tolist()]), file=log)
        return batch.features / 400, batch.labels
"""


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch, logs):
    spy = {"task": "mine:Spy", "config": {"log": str(logs)}}
    unscaled = {"type": "scaling", "function": "none"}
    models = {
        "spy": {"type": "nn", "layers": [2, 4, 2]} | spy,
        "series": {
            "type": "forecasting",
            "layers": [unscaled | {"input": "12x1"}, 4, 1, {"type": "unscaling", "function": "none"}],
        }
        | spy,
        "walk": {"type": "forecasting", "layers": "12x1,16,1", "optimizer": {"lr": 0.01}},
        "wide": {"type": "classification", "layers": [30, 256, 2], "optimizer": {"lr": 0.01}},
    }
    workers = {"a": "spy", "b": "spy", "series": "series", "walk": "walk", "wide": "wide"}
    spec = one_device(unique_name(), models, workers, groups={"fed": {"strategy": "fedavg", "members": ["a", "b"]}})
    numbers = np.arange(400)
    files = {
        "numbered.csv": table(numbers, numbers % 7, numbers >= 200),
        "windows.csv": table(numbers[:, None] + 2 * np.arange(13)),
    }
    yield from running(tmp_path_factory, spec, files | {"mine.py": CODE})


def rows_seen(shared, logs, *phases, **data):
    """For each phase, the rows that were trained on and those that were only scored."""
    for log in logs.iterdir():
        log.unlink()
    result = experiment(shared, *phases, data=data)
    assert result.ok, result.error
    seen = {}
    for line in (line for log in logs.iterdir() for line in log.read_text().splitlines()):
        phase, is_training, rows = json.loads(line)
        seen.setdefault((phase, is_training), []).extend(map(int, rows))
    return seen


STOPS = {"epochs": 3, "validation": "every_epoch", "end": {"no_improvement": 5}}
PAIRED = [stream("s1", "a"), stream("s2", "b")]


@pytest.mark.parametrize(
    "training",
    [
        {"streams": [stream("s1", "fed")]},
        {"streams": [stream("s1", "fed")], "split": {"dirichlet": 0.5}},
        {"streams": PAIRED, "split": {"dirichlet": 0.5}},
        {"streams": [stream("s1", "a", rows=[0, 200]), stream("s2", "b", rows=[120, 320])]},
    ],
)
def test_a_trigger_decides_by_rows_that_no_phase_trains_or_tests_on(shared, logs, training):
    phases = {"streams": PAIRED}, training | STOPS, {"type": "prediction", "streams": PAIRED}
    seen = {key: set(rows) for key, rows in rows_seen(shared, logs, *phases, path="numbered.csv", holdout=0.2).items()}
    trained, validated, tested = seen["p1", True], seen["p1", False], seen["p2", False]
    assert (len(trained), len(validated), len(tested)) == (288, 32, 80)
    assert trained | validated | tested == set(range(400)) and seen["p0", True] == trained


def test_a_validation_that_decides_nothing_scores_the_holdout_and_takes_no_rows(shared, logs):
    phases = {"streams": PAIRED, "validation": "every_epoch"}, {"type": "prediction", "streams": PAIRED}
    seen = rows_seen(shared, logs, *phases, path="numbered.csv", holdout=0.2)
    assert len(seen["p0", True]) == 320 and sorted(seen["p0", False]) == sorted(seen["p1", False])


def test_without_shuffling_the_rows_come_in_the_files_order_under_a_holdout_too(shared, logs):
    rows = rows_seen(shared, logs, {"streams": [stream("s1", "a")]}, path="numbered.csv", holdout=0.2, shuffle=False)
    assert rows["p0", True] == sorted(rows["p0", True]) != list(range(320))


@pytest.mark.parametrize("sources", [["s1"], ["s1", "s2"]])
def test_a_forecast_is_validated_and_tested_on_later_windows_that_share_no_value(shared, logs, sources):
    streams = [stream(source, "series") for source in sources]
    phases = {"streams": streams} | STOPS, {"type": "prediction", "streams": streams}
    seen = {key: set(rows) for key, rows in rows_seen(shared, logs, *phases, path="windows.csv", holdout=0.2).items()}
    assert seen["p1", False] == set(range(332, 400))
    assert seen["p0", False] == set(range(288, 320)) and seen["p0", True] == set(range(276))


def test_a_random_walk_scores_as_it_does_when_it_is_split_by_hand(shared):
    walk = np.cumsum(np.random.default_rng(0).normal(size=1200)) + 100
    shared.write("walk.csv", table(np.lib.stride_tricks.sliding_window_view(walk, 13)))

    def r2(training, test, **data):
        phases = [{"epochs": 3, "streams": [stream("s1", "walk", **training)]}]
        phases.append({"type": "prediction", "streams": [stream("s1", "walk", **test)]})
        return experiment(shared, *phases, data={"path": "walk.csv"} | data).record["phases"][1]["r2"]

    assert r2({}, {}, holdout=0.2) == r2({"rows": [0, 950]}, {"rows": [962, 1188]}) < 0.9


def test_no_improvement_ends_with_the_best_weights(shared, torch):
    generator = np.random.default_rng(0)
    x = generator.normal(size=(400, 30))
    shared.write("noisy.csv", table(x, x[:, 0] + x[:, 1] + generator.normal(size=400) > 0))
    phase = STOPS | {"epochs": 100, "streams": [stream("s1", "wide", rows=[0, 300])], "validation_rows": [300, 400]}
    result = experiment(shared, phase, data={"path": "noisy.csv"})
    [trained], held = result.record["phases"], reference.rows_of(shared.folder / "noisy.csv")[300:]
    best, last = min(trained["validation"]["wide"], key=lambda each: each["loss"]), trained["validation"]["wide"][-1]
    assert trained["best"] == {"wide": {"iteration": best["iteration"], "epoch": last["epoch"] - 5}}
    saved = reference.loss(reference.trained(result, "wide", "wide"), held).item()
    assert saved == pytest.approx(best["loss"], abs=1e-5) and last["loss"] > best["loss"] + 0.05
    assert counts(trained) == 10 * last["epoch"]


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        ({"checkpoint": {"score_above": 0.9}}, "name some in `validation_rows`"),
        ({"checkpoint": {"no_improvement": 1}, "validation": "every_epoch"}, "name some in `validation_rows`"),
        ({"overwrite_checkpoints": True}, "has no `checkpoint`"),
    ],
)
def test_saving_may_not_choose_by_the_test_rows_or_do_nothing(workspace, phase, message):
    workspace.with_digits(one_device("n", {"m": {"type": "classification", "layers": "64,10"}}))
    plan_experiment(workspace, {"streams": [stream("s1", "m")]} | phase, data={"holdout": 0.2})
    with pytest.raises(SpecError, match=message):
        workspace.project().compile(workspace.folder / "out")


@pytest.fixture
def plan(workspace):
    """Compiles phases on the worker `m`, unless they name others."""
    rows = np.column_stack([np.arange(400), np.arange(400) % 7, np.arange(400) >= 200])
    workspace.write("numbered.csv", table(rows)), workspace.write("copy.csv", table(rows))
    np.savez(workspace.folder / "both.npz", a=rows, b=rows + np.array([400, 0, 0]))
    models = {name: {"type": "classification", "layers": [2, 2]} for name in ("m", "other")}
    return lambda data, *phases: checked(workspace, models, {"path": "numbered.csv"} | data, *phases)


HELD, TEST = {"holdout": 0.2}, {"type": "prediction"}
FIRST_ROWS = {"streams": [stream("s1", "m", rows=[0, 300])]}


@pytest.mark.parametrize(
    ("data", "phases", "message"),
    [
        (
            HELD,
            [{"data": "numbered.csv"}, TEST],
            "data: phase p0 trains m on 80 rows of numbered.csv that phase p1 tests",
        ),
        (HELD, [{"data": {"path": "copy.csv", "holdout": 0.1}}, TEST], "on 40 rows"),
        (HELD, [{"data": {"path": "copy.csv", "columns": [1, 0]}}, TEST], "on 80 rows"),
        ({}, [{}, scoring({"path": "numbered.csv"} | HELD)], "on 80 rows"),
        (HELD, [{"data": "copy.csv"}, {"validation": "every_epoch"}], "on 80 rows .* p1 validates on"),
        ({}, [{"data": "copy.csv"}, STOPS], "on 40 rows .* p1 validates on"),
        ({}, [{}, FIRST_ROWS | {"validation_rows": [300, 400]}], "validation_rows: phase p0 trains m on 100 rows"),
        (HELD, [STOPS | {"validation_data": "copy.csv"}], "validation_data: phase p0 trains m on 320 rows"),
    ],
)
def test_a_file_under_two_names_may_not_train_on_what_it_holds_out(plan, data, phases, message):
    with pytest.raises(SpecError, match=message):
        plan(data, *phases)


@pytest.mark.parametrize(
    ("data", "phases"),
    [
        (HELD, [{}, TEST, {"data": "numbered.csv"}]),
        (HELD, [{"data": "numbered.csv", "streams": [stream("s1", "other")]}, {}, TEST]),
        (HELD, [{"data": {"path": "copy.csv", "holdout": 0.3}}, TEST]),
        (HELD, [{}, scoring("numbered.csv")]),
        ({}, [{"validation_data": "numbered.csv"}]),
        ({"path": "both.npz", "arrays": "a"}, [{}, scoring({"path": "both.npz", "arrays": "b"} | HELD)]),
    ],
)
def test_what_leaves_the_test_rows_unseen_or_holds_none_out_is_allowed(plan, data, phases):
    assert plan(data, *phases).experiment


def test_the_same_holdout_under_two_names_keeps_the_same_rows_apart(shared, logs):
    own = {"streams": PAIRED, "split": {"dirichlet": 0.5}, "data": {"path": "numbered.csv"} | HELD}
    seen = rows_seen(shared, logs, own, TEST | {"streams": PAIRED}, path="numbered.csv", **HELD)
    assert sorted(seen["p0", True] + seen["p1", False]) == list(range(400))


def test_a_sources_own_file_may_not_train_on_what_it_holds_out(workspace):
    workspace.spec = one_device(unique_name(), {"m": {"type": "classification", "layers": [1, 2]}})
    workspace.spec["sources"]["s1"]["file"] = str(workspace.write("own.csv", table(range(100), np.arange(100) % 2)))
    workspace.save().project().up()
    streams = {"streams": [stream("s1", "m")]}
    with pytest.raises(SpecError, match="trains m on 10 rows of box:"):
        experiment(workspace, streams | {"data": {"holdout": 0.1}}, streams | TEST, data={"path": None} | HELD)
