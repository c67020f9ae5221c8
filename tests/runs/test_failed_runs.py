"""A run that fails leaves its latest weights, and can be resumed."""

import os
import shutil

import numpy as np
import pytest

from orchestrator.errors import UsageError
from testbed.ring import BackgroundRun, weights_of
from tests.support import reference
from tests.support.experiments import counts, plan_experiment, running, stream
from tests.support.workspace import unique_name

CODE = """
import os, pathlib, torch

class Trips:
    '''Fails at the iterations that a folder names, once at each.'''
    def preprocess(self, batch):
        context = self.context
        trap = pathlib.Path(context.config["traps"], str(context.iteration))
        if context.is_training and context.index == context.count - 1 and trap.exists():
            kind = trap.read_text()
            if kind != "always":
                trap.unlink()
            if kind == "raise":
                raise ValueError("tripped")
            os._exit(1)
        return batch

class OwnLoop(Trips):
    def train(self, context):
        for batch in context.reader:
            context.step(batch)
"""
STRATEGIES = {"fed": "fedavg", "ps": "parameter_server", "ring": "allreduce", "pipe": "pipeline"}


@pytest.fixture(scope="module")
def traps(tmp_path_factory):
    return tmp_path_factory.mktemp("traps")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch, traps):
    model = {"type": "classification", "layers": "64,16,16,10", "task": "mine:Trips", "config": {"traps": str(traps)}}
    model["optimizer"] = {"lr": 0.01}
    models = {"m": model, "loop": model | {"task": "mine:OwnLoop"}, "large": model | {"layers": "64,700,10"}}
    spec = {
        "name": unique_name(),
        "network": "trusted",
        "devices": {"hub": {}, "edge": {"count": 3}},
        "sources": {"s": {"device": "edge"}, "main": {"device": "hub"}},
        "clients": {
            "c": {"device": "edge", "workers": dict.fromkeys(STRATEGIES, "m")},
            "home": {"device": "hub", "workers": {"solo": "m", "loop": "loop", "large": "large"}},
        },
        "models": models,
        "groups": {f"g_{name}": {"strategy": strategy, "members": name} for name, strategy in STRATEGIES.items()},
    }
    yield from running(tmp_path_factory, spec, {"mine.py": CODE})


def plan(shared, team, phase=None, **settings):
    streams = [stream("main", team)]
    if team in ("g_fed", "g_ps"):
        streams = [{"source": "s", "workers": team.removeprefix("g_"), "paired": True}]
    phases = {"epochs": 12, "streams": streams} | (phase or {}), {"type": "prediction", "streams": streams}
    return plan_experiment(shared, *phases, data={"holdout": 0.2}, **settings).project()


def fail_at(shared, traps, team, iteration):
    (traps / str(iteration)).write_text("raise")
    failed = plan(shared, team).run()
    assert "ValueError: tripped" in failed.error
    return failed


@pytest.mark.parametrize("team", ["solo", "large", *(f"g_{name}" for name in STRATEGIES)])
def test_a_failed_run_leaves_its_latest_weights_and_resumes_to_those_of_an_unbroken_one(shared, traps, team):
    unbroken = plan(shared, team).run()
    assert not list(unbroken.folder.glob("checkpoints/**/*.safetensors"))
    failed = fail_at(shared, traps, team, 140)
    module = reference.trained(failed, "large" if team == "large" else "m", team)
    assert (
        failed.record["weights"] == [f"weights/{team}.safetensors"]
        and reference.accuracy(module, reference.digits()) > 0.85
    )
    [checkpoint] = failed.folder.glob("checkpoints/p0/*/latest-*")
    assert checkpoint.stat().st_size < 300_000  # a large optimizer's state stays on its device
    done = shared.cli("run", "--resume")
    assert f"from {team} at iteration" in done.stderr
    resumed = shared.project().runs()[-1]
    assert weights_of(resumed) == weights_of(unbroken) and not list(resumed.folder.glob("checkpoints/**/latest-*"))


def test_a_task_with_its_own_loop_leaves_weights_and_resumes_from_the_start(shared, traps):
    failed = fail_at(shared, traps, "loop", 140)
    assert reference.accuracy(reference.trained(failed, "loop", "loop"), reference.digits()) > 0.85
    assert "in phase p0, from its start" in shared.cli("run", "--resume").stderr


def test_an_optimizer_state_that_its_device_has_lost_starts_afresh_and_says_so(shared, traps):
    fail_at(shared, traps, "large", 140)
    shutil.rmtree(shared.slot("hub") / "entities/home/optimizers")
    resumed = shared.project().run(resume=True)
    assert resumed.ok and "no longer has its optimizer's state" in resumed.record["notices"][0]


def test_a_resume_names_the_code_that_was_edited(shared, traps):
    fail_at(shared, traps, "solo", 100)
    try:
        shared.write("mine.py", CODE + "# edited")
        shared.project().up()
        with pytest.raises(UsageError, match=r"the file mine\.py has changed since"):
            shared.project().run(resume=True)
    finally:
        shared.write("mine.py", CODE)
        shared.project().up()


def test_retries_counts_only_failures_without_progress(shared, traps):
    for iteration in (60, 200, 400):
        (traps / str(iteration)).write_text("once")
    result = plan(shared, "solo", retries=1).run()
    assert result.ok and result.record["phases"][0]["attempts"] == 4
    (traps / "60").write_text("always")
    try:
        result = plan(shared, "solo", retries=1).run()
    finally:
        (traps / "60").unlink()
    assert "retries (1) is used up" in result.error and result.record["phases"][0]["attempts"] in (2, 3)


def test_a_piece_that_changes_during_a_run_is_not_used(shared):
    class Spoiler(BackgroundRun):
        def phases(self, phases):
            if phases and not self.done:
                piece = min((shared.slot("hub") / "data").iterdir(), key=os.path.getsize)
                piece.write_bytes(bytes(piece.stat().st_size))
            super().phases(phases)

    for earlier in shared.slot("hub").glob("data/*"):
        earlier.unlink()
    plan(shared, "solo", {"epochs": 60})
    result = Spoiler(shared.project).result()
    assert "phase p1" in result.error and "its data was changed on the device" in result.error
    assert shared.project().run(resume=True).record["phases"][1]["accuracy"] > 0.9


def test_every_strategy_resumes_without_a_device(shared, traps):
    failed = {team: fail_at(shared, traps, team, 140) for team in (f"g_{name}" for name in STRATEGIES)}
    try:
        shared.project().down(only=["edge1"])
        shared.project().up(without=["edge1"])
        for team, earlier in failed.items():
            resumed = plan(shared, team).run(resume=earlier.folder, without=["edge1"])
            assert resumed.ok, resumed.error
            trained, scored = resumed.record["phases"]
            assert len(trained["workers"]) == 2 and counts(trained) == trained["planned"] and scored["accuracy"] > 0.9
            assert trained["epoch_losses"][-1] < trained["epoch_losses"][0] / 5 and len(trained["epoch_losses"]) == 12
    finally:
        shared.project().up()


@pytest.mark.parametrize("streams", [[{"source": "s", "workers": "fed", "paired": True}], [stream("main", "g_fed")]])
def test_the_last_share_of_a_skewed_split_resumes_with_all_the_rows(shared, traps, streams):
    skewed, gone = {"split": {"dirichlet": 1}, "streams": streams}, ["edge1", "edge2"]
    (traps / "60").write_text("raise")
    assert "tripped" in plan(shared, "g_fed", skewed).run().error
    try:
        shared.project().down(only=gone)
        shared.project().up(without=gone)
        resumed = shared.project().run(resume=True, without=gone)
    finally:
        shared.project().up()
    assert resumed.ok, resumed.error
    trained, scored = resumed.record["phases"]
    assert list(trained["workers"]) == ["fed3"] and counts(trained) == 12 * 45 and scored["accuracy"] > 0.9


def test_a_resume_prefers_a_checkpoint_that_is_whole_in_itself(shared, traps):
    asked = {"checkpoint": {"every_epochs": 3}}
    unbroken = plan(shared, "large", asked).run()
    (traps / "190").write_text("raise")
    assert list(shared.project().run().folder.glob("checkpoints/p0/large/latest-*"))
    shutil.rmtree(shared.slot("hub") / "entities/home/optimizers")
    assert weights_of(shared.project().run(resume=True)) == weights_of(unbroken)


def test_a_class_keeps_its_number_when_the_only_device_that_has_it_is_left_out(workspace, tmp_path):
    generator, sources = np.random.default_rng(0), {}
    for number, labels in enumerate([[1, 2], [1, 2], [0, 2]], 1):
        classes = np.resize(labels, 200)
        features = generator.normal(size=(200, 3)) + 5 * np.eye(3)[classes]
        lines = [
            f"{x:.3f},{y:.3f},{z:.3f},{['cat', 'dog', 'fox'][c]}\n"
            for (x, y, z), c in zip(features, classes, strict=True)
        ]
        (tmp_path / f"{number}.csv").write_text("".join(lines))
        sources[f"s{number}"] = {"device": f"edge{number}", "file": str(tmp_path / f"{number}.csv")}
    model = {"type": "classification", "layers": [3, 3], "task": "mine:Trips", "config": {"traps": str(tmp_path)}}
    workspace.write("mine.py", CODE)
    workspace.spec = {
        "name": unique_name(),
        "devices": {"hub": {}, "edge": {"count": 3}},
        "sources": sources,
        "clients": {"c": {"device": "edge", "workers": {"w": "m"}}},
        "models": {"m": model | {"optimizer": {"lr": 0.05}}},
        "groups": {"fed": {"strategy": "fedavg", "members": "w"}},
    }
    streams = [stream(f"s{number}", f"w{number}") for number in (1, 2, 3)]
    phases = {"epochs": 16, "streams": streams}, {"type": "prediction", "streams": streams}
    project = plan_experiment(workspace, *phases, data={"path": None, "holdout": 0.2}).project()
    (tmp_path / "66").write_text("raise")
    project.up()
    assert "tripped" in project.run().error
    project.down(only=["edge3"])
    project.up(without=["edge3"])
    resumed = project.run(resume=True)
    assert resumed.record["classes"] == ["cat", "dog", "fox"] and resumed.phase("p1").accuracy > 0.95
