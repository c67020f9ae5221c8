"""A run under `min_members` starts although some members are away."""

import psutil
import pytest

from orchestrator.errors import DeployError
from testbed.processes import is_alive, worker_process
from testbed.ring import BackgroundRun
from testbed.waiting import wait_until
from tests.support.events import run_with_warnings
from tests.support.experiments import running, stream
from tests.support.mid_phase import MidPhaseGate
from tests.support.workspace import DIGITS, unique_name


def federation(**source):
    return {
        "name": unique_name(),
        "devices": {"hub": {}, "edge": {"count": 2}},
        "sources": {"s": {"device": "edge", **source}},
        "clients": {"c": {"device": "edge", "workers": {"w": "m"}}},
        "models": {"m": {"type": "classification", "layers": "64,10", "optimizer": {"lr": 0.01}}},
        "groups": {"fed": {"strategy": "fedavg", "members": "w", "every": 10, "min_members": 1}},
        "experiment": {
            "data": {"path": "digits.csv"},
            "phases": [{"name": "train", "type": "training", "epochs": 2, "streams": [stream("s", "w", paired=True)]}],
        },
    }


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    yield from running(tmp_path_factory, federation())


def trained(result):
    assert result.ok, result.error
    return {name for name, worker in result.record["phases"][0]["workers"].items() if worker["batches"]["done"]}


def test_it_starts_without_a_frozen_client_and_moves_that_ones_server(shared):
    pids = shared.pids()
    shared.project().chaos("freeze", "c1")
    try:
        result, warnings = run_with_warnings(shared, set={"models.m.layers": "64,9,10"})
    finally:
        shared.project().chaos("restore", "c1")
    assert trained(result) == {"w2"} and list(result.record["absent"]) == ["c1"]
    assert warnings[0].startswith("the run starts without w1. edge1: c1 is not ready")
    assert warnings[1] == "fed_server runs in c2 on edge2 for this run, since c1 is away"
    assert trained(shared.project().run()) == {"w1", "w2"} and shared.pids() == pids


def test_a_frozen_server_moves_and_the_member_beside_it_takes_part(shared):
    assert shared.project().run().ok
    server = worker_process(psutil.Process(shared.pids()["c1"]), "fed_server")
    server.suspend()
    try:
        result, warnings = run_with_warnings(shared)
    finally:
        server.resume()
    assert trained(result) == {"w1", "w2"} and list(result.record["absent"]) == ["fed_server"]
    assert warnings[1] == "fed_server runs in c2 on edge2 for this run, since it is not ready in c1"
    wait_until(lambda: not is_alive(server))


def test_a_stopped_source_is_done_without_only_if_the_key_allows_it(shared):
    shared.project().down(only=["s2"])
    try:
        assert trained(shared.project().run()) == {"w1"}
        with pytest.raises(DeployError, match=r"s2 is not running\. To start without w2, set `groups\.fed\.min_m"):
            shared.project().run(set={"groups.fed.min_members": 2})
    finally:
        shared.project().up()


def test_the_worker_of_a_thawed_client_joins_only_with_the_runs_model(workspace):
    gate = MidPhaseGate(workspace.with_digits(federation()), "train").install()
    workspace.project().up()
    client = psutil.Process(workspace.pids()["c2"])
    outdated = worker_process(client, "w2")
    workspace.project().chaos("freeze", "c2")
    with gate.holding(lambda: BackgroundRun(workspace.project, set={"models.m.optimizer.lr": 0.02})) as run:
        outdated.resume()
        client.resume()
        run.warning_about("joins fed at its next round")
        assert not is_alive(outdated)
    assert trained(run.result()) == {"w1", "w2"}


@pytest.mark.timeout(900)
def test_a_device_without_ssh_takes_part_only_with_the_runs_model_and_data(workspace, lab, firewall):
    devices = {"hub": {"ssh": "host0"}, "edge": {"count": 2, "ssh": ["host1", "host2"]}}
    spec = federation(file=str(DIGITS / "digits.csv"))
    workspace.with_digits(spec | {"devices": devices, "ssh_config": str(lab.folder / "ssh_config")})
    workspace.project().up()
    firewall(lab.hosts[1], "tcp dport 22 reject with tcp reset")
    result, warnings = run_with_warnings(workspace)
    assert trained(result) == {"w2"} and result.record["left_out"] == ["s1"]
    assert "s1's own file cannot be read now, so this run goes without its rows to the end" in warnings

    firewall.lift()
    assert trained(workspace.project().run()) == {"w1", "w2"}
    firewall(lab.hosts[1], "tcp dport 22 drop")
    result, warnings = run_with_warnings(workspace)
    assert result.record["absent"]["c1"].startswith("no answer to SSH within 5 s")
    assert trained(result) == {"w1", "w2"} and list(result.record["absent"]) == ["s1", "c1"]
    assert "s1's own file cannot be read now, so it is taken to be as the last run found it" in warnings
    assert trained(workspace.project().run(set={"experiment.seed": 7})) == {"w2"}
    # The weights have the same shapes, so only the client's identity tells that its module is out of date.
    assert trained(workspace.project().run(set={"models.m.optimizer.lr": 0.02})) == {"w2"}

    firewall.lift()
    workspace.project().up()
    assert trained(workspace.project().run()) == {"w1", "w2"}
    workspace.project().down(purge=True)
