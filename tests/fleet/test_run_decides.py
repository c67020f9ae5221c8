"""`up` deploys and `run` decides: models and groups arrive with each run, and restart nothing."""

import copy
import json
import os
import signal

import psutil
import pytest

from orchestrator.errors import DeployError
from orchestrator.protocol.tensor_files import unpack
from orchestrator.runs.preparation import Preparation
from testbed.waiting import DEADLINE_SECONDS, wait_until
from tests.support.experiments import running
from tests.support.mid_phase import MidPhaseGate
from tests.support.workspace import WEB_PLAYBOOK, digits_spec

FACTORY = "from torch import nn\n\n\ndef build():\n    return nn.Linear(64, 10)\n"


def first_spec():
    spec = digits_spec(epochs=1)
    spec["sources"]["own"] = {"device": "edge2", "router": "r2", "file": "/nowhere.csv"}
    spec["models"]["mine"] = {"type": "classification", "factory": "net:build"}
    return spec


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    yield from running(tmp_path_factory, first_spec(), {"net.py": FACTORY})


@pytest.fixture
def shared(cluster):
    """Whatever a test has run, `plan` finds no changes once the spec is as it was."""
    spec = copy.deepcopy(cluster.spec)
    yield cluster
    cluster.save(spec)
    assert cluster.changes() == {}


def weights(result, owner="fed"):
    assert result.ok, result.error
    return (result.folder / f"weights/{owner}.safetensors").read_bytes()


def sizes(result, owner="fed"):
    """How many numbers each weight matrix has."""
    tensors = unpack(weights(result, owner))[0]
    return sorted(len(tensor.content) // 4 for name, tensor in tensors.items() if name.endswith("weight"))


def releases(workspace):
    return {device: (workspace.slot(device) / "current").readlink() for device in ("hub", "edge1", "edge2")}


def test_a_changed_model_takes_effect_and_going_back_gives_the_first_weights(shared):
    pids = shared.pids()
    first = shared.project().run()
    held = releases(shared)
    assert weights(shared.project().run()) == weights(first) and releases(shared) == held

    model = shared.spec["models"]["mlp"]
    model["optimizer"]["lr"] = 0.03
    assert shared.save().changes() == {}
    assert weights(shared.project().run()) != weights(first)
    model["layers"] = "64,7,10"
    assert sizes(shared.save().project().run()) == [70, 448]
    shared.spec["clients"]["c"]["workers"] = {"w": "mine"}
    assert sizes(shared.save().project().run()) == [640]

    shared.spec["clients"]["c"]["workers"] = {"w": "mlp"}
    model |= {"layers": "64,64,10", "optimizer": {"type": "adam", "lr": 3e-3}}
    assert weights(shared.save().project().run()) == weights(first)
    assert shared.pids() == pids
    assert all(len(list(shared.slot(device).glob("releases/*"))) <= 2 for device in held)


def test_a_device_keeps_the_pieces_of_an_earlier_seed(shared):
    assert shared.project().run().ok
    pieces = {path: path.stat().st_mtime_ns for path in shared.slot("hub").glob("data/*")}
    assert shared.json("run", "--set", "experiment.seed=9")["ok"] and shared.project().run().ok
    assert pieces.items() < {path: path.stat().st_mtime_ns for path in shared.slot("hub").glob("data/*")}.items()


def test_groups_and_their_servers_come_and_go(shared):
    pids = shared.pids()
    shared.spec["groups"] = {"ps": {"strategy": "parameter_server", "members": "w", "shards": 2}}
    assert shared.save().changes() == {}
    assert shared.project().run().record["groups"]["ps"]["rounds"] > 20
    shared.spec["groups"] = {"fed": {"strategy": "fedavg", "members": "w", "every": 5, "server": "c2"}}
    assert shared.save().project().run().record["groups"]["fed"]["rounds"] == 5
    del shared.spec["groups"]
    alone = shared.save().project().run()
    assert weights(alone, "w1") != weights(alone, "w2")
    assert [len(psutil.Process(pids[client]).children()) for client in ("c1", "c2")] == [1, 1]
    assert shared.pids() == pids


def test_a_new_torchscript_file_under_the_same_name_is_the_one_that_trains(shared, torch):
    pids = shared.pids()
    shared.spec["models"]["mlp"] = {"type": "classification", "torchscript": "net.pt"}
    for width in (3, 5):
        net = torch.nn.Sequential(torch.nn.Linear(64, width), torch.nn.Linear(width, 10))
        torch.jit.save(torch.jit.script(net), shared.folder / "net.pt")
        assert sizes(shared.save().project().run()) == [10 * width, 64 * width]
    assert shared.pids() == pids


def test_a_run_with_settings_leaves_the_plan_and_a_saved_plan_alone(shared):
    shared.cli("plan", "--out", "saved.plan")
    record = shared.json("run", "--set", "groups.fed.every=3", "--set", "models.mlp.layers=64,9,10")
    assert record["groups"]["fed"]["rounds"] == 8
    assert shared.json("up", "--plan", "saved.plan")["changes"] == []


def test_new_code_still_needs_up_and_a_rollback_takes_that_back_whatever_ran_since(shared):
    before = shared.pids()
    shared.write("net.py", FACTORY + "# edited\n")
    with pytest.raises(DeployError, match=r"(?s)Run `deploy up` first.*c1 has changed: your code"):
        shared.project().run()
    shared.project().up()
    assert {name for name, pid in shared.pids().items() if pid != before[name]} == {"c1", "c2"}
    shared.spec["groups"] = {"ps": {"strategy": "parameter_server", "members": "w"}}
    assert shared.save().project().run().ok
    assert {change.device for change in shared.project().rollback()} == {"hub", "edge1", "edge2"}
    shared.write("net.py", FACTORY)
    assert shared.changes() == {} and shared.project().run().ok


def test_a_run_without_a_device_leaves_it_ready(shared):
    assert shared.project().run().ok
    held = releases(shared)
    assert list(shared.project().run(without=["edge2"]).phases[0].workers) == ["w1"]
    assert releases(shared) == held and {each.state for each in shared.entities().values()} == {"ready"}


def test_up_mends_a_cluster_whose_run_reached_only_some_devices(shared, monkeypatch):
    def amend(self, device, *given):
        if device == "edge1":  # It has the router that the clients dial.
            raise DeployError("the connection closed", "connection_lost")
        real(self, device, *given)

    real = Preparation._amend
    monkeypatch.setattr(Preparation, "_amend", amend)
    pids = shared.pids()
    with pytest.raises(DeployError, match="the models and groups did not reach every device"):
        shared.project().run(set={"groups.fed.server": "c2"})
    wait_until(lambda: "forwards nothing" in shared.entities()["c2"].detail)
    assert {change.action for change in shared.project().up().changes} == {"push"}
    assert shared.pids() == pids


def test_during_a_run_up_mends_without_taking_its_models_away(workspace):
    workspace.with_digits(digits_spec(epochs=2))
    workspace.spec["sources"]["spare"] = {"device": "edge1", "router": "r2"}
    gate = MidPhaseGate(workspace, "train").install()
    workspace.project().up()
    with gate.holding(lambda: workspace.start("run", "--json", "--set", "models.mlp.layers=64,9,10")) as run:
        held = releases(workspace)
        workspace.project().down(only=["spare"], force=True)
        assert [change.entity for change in workspace.project().up().changes] == ["spare"]
        assert releases(workspace) == held
        workspace.spec["sources"]["more"] = {"device": "edge1", "router": "r2"}
        with pytest.raises(DeployError, match="a run is in progress, and this would disturb c1, c2"):
            workspace.save().project().up()
    record = json.loads(run.communicate(timeout=DEADLINE_SECONDS)[0])
    assert record["ok"] and record["phases"][0]["attempts"] == 1


def test_a_run_waits_for_a_worker_and_a_client_that_are_restarting(shared):
    first = weights(shared.project().run())
    pids = shared.pids()
    psutil.Process(pids["c2"]).children()[0].kill()
    os.kill(pids["c1"], signal.SIGKILL)
    again = shared.project().run()
    assert weights(again) == first and again.phases[0].attempts == 1


def test_a_program_of_your_own_is_restarted_for_a_changed_model(workspace):
    workspace.with_web(WEB_PLAYBOOK).spec |= {
        "clients": {"c": {"device": "edge", "router": "r2", "workers": {"w": "mlp"}}},
        "models": {"mlp": {"type": "classification", "layers": "64,10"}},
    }
    workspace.save().project().up()
    workspace.spec["models"]["mlp"]["layers"] = "64,5,10"
    assert workspace.save().changes()["edge", "c", "restart"] == "changed: model mlp"
