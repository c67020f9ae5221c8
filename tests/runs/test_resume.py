"""Checkpoints, and runs that go on after a kill."""

import shutil

import pytest

from orchestrator.compiler.build import check
from orchestrator.errors import UsageError
from orchestrator.protocol.filenames import history_file
from orchestrator.results.resume import resumed as resumed_start
from orchestrator.spec.load import load_cluster
from testbed.ring import BackgroundRun, weights_of
from tests.support.experiments import counts, experiment, one_device, plan_experiment, running, stream
from tests.support.workspace import unique_name, wait_until

CODE = """
import random, torch
from torch import nn

def build():
    return nn.Sequential(nn.Linear(64, 16), nn.BatchNorm1d(16), nn.Dropout(0.2), nn.ReLU(), nn.Linear(16, 10))

class Drift:
    def train(self, context):
        context.create("sum", [0.0, 0.0, 0.0])
        for batch in context.reader:
            context.state["seen"] = context.state.get("seen", 0) + batch.features.mean()
            context.push("sum", torch.rand(3) * random.random() * context.state["seen"] - context.pull("sum") / 500)
            context.advance()

    def predict(self, batch):
        self.context.set_counter("sum", self.context.pull("sum").sum())
"""
GROUPS = {
    "fed": {"strategy": "fedavg", "every": 3, "fraction": 0.5, "server_optimizer": "adam"},
    "bsp": {"strategy": "parameter_server", "shards": 2},
    "ring": {"strategy": "allreduce"},
    "pipe": {"strategy": "pipeline"},
    "own": {"strategy": "parameter_server"},
    "pool": {"strategy": "fedavg", "every": 2, "stragglers": True},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    optimizer = {"lr": 0.01, "schedule": "cosine"}
    models = {
        "net": {"type": "classification", "factory": "mine:build", "optimizer": optimizer},
        "own": {"task": "mine:Drift"},
    }
    groups = {name: group | {"members": [f"{name}0", f"{name}1"]} for name, group in GROUPS.items()}
    spec = one_device(unique_name(), models, groups=groups, network="trusted")
    spec["clients"] = {
        f"c{n}": {"device": "box", "workers": {f"{name}{n}": "own" if name == "own" else "net" for name in GROUPS}}
        for n in range(2)
    }
    spec["clients"]["c0"]["workers"]["solo"] = "net"
    spec["sources"] = {
        name: {"device": "box", "frequency": 300} for name in (*(f"s_{name}" for name in GROUPS), "s_solo")
    }
    yield from running(tmp_path_factory, spec, {"mine.py": CODE})


def plan(shared, teams, **phase):
    streams = [stream(f"s_{team}", team, rows=[0, 1438]) for team in teams]
    phases = (
        {"streams": streams},
        {"epochs": 12, "streams": streams, **phase},
        {"type": "prediction", "streams": streams},
    )
    return plan_experiment(shared, *phases, data={"holdout": 0.2})


def checkpoints(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.glob("checkpoints/p1/*/0*"))


def test_a_run_resumed_after_kills_and_the_loss_of_the_device_ends_as_an_unbroken_one(shared, make_workspace):
    exact = ["solo", "fed", "bsp", "ring", "pipe", "own"]
    plan(shared, [*exact, "pool"], checkpoint={"every_iterations": 50}, validation={"every_iterations": 70})
    unbroken = shared.project().run()
    assert unbroken.ok, unbroken.record["error"]
    assert checkpoints(unbroken.folder)[-2:] == [f"checkpoints/p1/solo/{n:08d}.safetensors" for n in (450, 500)]

    earlier = set(shared.folder.glob("runs/*"))
    operator = shared.start("run")
    folder = wait_until(lambda: set(shared.folder.glob("runs/*")) - earlier).pop()
    wait_until(lambda: len(list(folder.glob("checkpoints/p1/*/00000100.*"))) >= 4)
    operator.kill()
    operator.communicate()
    make_workspace().save(shared.spec).project().down(force=True)  # what it collects is lost to this checkout
    assert shared.slot("box").exists() and not (folder / "weights").exists()
    shutil.rmtree(shared.slot("box"))
    shared.project().up()
    kept = {name: (folder / name).read_bytes() for name in checkpoints(folder)}

    second = BackgroundRun(shared.project, resume=True).reach("p1", 3000)
    shared.project().chaos("kill", "mainServer")
    assert not second.result().ok
    done = shared.cli("run", "--resume")
    assert "in phase p1, from bsp at iteration" in done.stderr
    resumed = shared.project().run(attach=True)
    assert {name: x for name, x in weights_of(resumed).items() if "pool" not in name} == {
        f"weights/{name}.safetensors": weights_of(unbroken)[f"weights/{name}.safetensors"] for name in exact
    }
    for before, after in zip(unbroken.record["phases"], resumed.record["phases"], strict=True):
        assert (counts(after), after["samples"]) == (counts(before), before["samples"])
        for name in (name for name in before["workers"] if "pool" not in name):
            assert after["workers"][name] == before["workers"][name]
    assert resumed.phases[1].validation["fed"] == unbroken.phases[1].validation["fed"]
    seconds = [each.seconds for each in resumed.phases[1].validation["fed"]]
    assert seconds == sorted(seconds) and seconds[0] > 0
    assert kept == {name: (folder / name).read_bytes() for name in checkpoints(folder)}

    with pytest.raises(UsageError, match="is complete"):
        shared.project().run(resume=True)
    shared.spec["experiment"]["seed"] = 1
    with pytest.raises(UsageError, match="the seed has changed since"):
        shared.save().project().run(resume=folder.name)


def test_a_team_with_a_checkpoint_is_resumed_with_the_whole_lines_of_its_history(shared):
    handle = plan(shared, ["solo"], checkpoint="every_epoch", epochs=10_000).project().start()
    next(each for each in handle.events() if getattr(each.event, "name", "").startswith("checkpoints/p1/solo/0"))
    stopped = handle.cancel()
    for team in ("solo", "unsaved"):
        (path := stopped.folder / history_file("p1", team)).parent.mkdir(exist_ok=True)
        path.write_bytes(b'{"a": 1}\n{"a": 2}\n{"a"')
    start = resumed_start(stopped, check(load_cluster(shared.path), needs_data=True))
    assert start.histories == {"solo": b'{"a": 1}\n{"a": 2}\n'}
    assert start.inherited[history_file("p1", "solo")].read_bytes() == start.histories["solo"]


def test_checkpoints_are_overwritten_only_when_asked(shared):
    result = plan(shared, ["solo"], checkpoint={"every_epochs": 4}, overwrite_checkpoints=True).project().run()
    assert checkpoints(result.folder) == ["checkpoints/p1/solo/00000540.safetensors"]


def test_a_restarted_member_rejoins_its_federation_where_it_stood(shared):
    shared.spec["models"]["net"] = {"type": "classification", "layers": "64,16,10"}
    plan(shared, ["fed"], epochs=30).project().up()
    unbroken = shared.project().run()
    run = BackgroundRun(shared.project).reach("p1", 900)
    shared.project().chaos("kill", "c1")
    result = run.result()
    assert "repeating phase p1 from its last checkpoint (fed at iteration" in "\n".join(result.record["notices"])
    assert weights_of(result) == weights_of(unbroken) and checkpoints(result.folder) == []


@pytest.mark.parametrize(("group", "fault"), [("ring", "kill"), ("pipe", "kill"), ("ring", "freeze")])
def test_a_dead_member_ends_a_direct_group_by_name_and_the_cluster_recovers(shared, group, fault):
    plan(shared, [group], epochs=500).spec["experiment"]["patience"] = 4 if fault == "freeze" else 30
    run = BackgroundRun(shared.save().project).reach("p1", 50)
    shared.project().chaos(fault, "c1")
    error = run.result(30).record["error"]
    assert f"{group}1 (client c1 on box)" in error and f"{group}0" not in error
    if fault == "freeze":
        shared.project().chaos("restore", "c1")
        # A member that is stuck in the old collective restarts itself, and the next run waits for that.
    assert experiment(shared, {"streams": [stream(f"s_{group}", group, rows=[0, 200])]}).ok
