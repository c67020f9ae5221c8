"""Faults on real processes. A run that is called ok must end with the very weights of an undisturbed one."""

import json
import signal
import time

import psutil
import pytest

from orchestrator.errors import DeployError, UsageError
from orchestrator.runtime.transport.network import LEASE_MS
from testbed.processes import worker_process
from testbed.ring import BATCHES, BackgroundRun, ring_spec, weights_of
from testbed.waiting import DEADLINE_SECONDS
from tests.support.mid_phase import MidPhaseGate
from tests.support.workspace import Workspace, digits_spec, unique_name, wait_until

EPOCHS = 10
TOTAL = BATCHES * (1 + EPOCHS) + 12
MIB = 1 << 20


def reset_spec(workspace, name):
    spec = ring_spec(name, EPOCHS)
    del spec["sources"]["s1"]["frequency"]  # the gate holds the run, so nothing needs to slow it down
    workspace.gate = MidPhaseGate(workspace.with_digits(spec), "train").install()


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("ring") / "project")
    reset_spec(workspace, unique_name())
    try:
        workspace.project().up()
        workspace.reference = workspace.project().run()
        yield workspace
    finally:
        workspace.clean_up()


@pytest.fixture
def ring(standing):
    """Healthy before each test, and with the spec as it was."""
    reset_spec(standing, standing.spec["name"])
    standing.project().up()
    return standing


def mid_phase(ring):
    return ring.gate.holding(lambda: BackgroundRun(ring.project).reach("train", 1))


def struck_in_mid_phase(ring, fault, entity):
    with mid_phase(ring) as run:
        ring.project().chaos(fault, entity)
    return run


def worker_of(ring, client, worker):
    return worker_process(psutil.Process(ring.pids()[client]), worker)


def assert_undisturbed(ring, result, attempts=1):
    assert result.ok, result.record["error"]
    for ours, theirs in zip(result.record["phases"], ring.reference.record["phases"], strict=True):
        assert (ours["batches"], ours["loss"]) == (theirs["batches"], theirs["loss"])
    assert [phase["attempts"] for phase in result.record["phases"]] == [1, attempts, 1]
    assert (
        weights_of(result) == weights_of(ring.reference) and result.record["groups"] == ring.reference.record["groups"]
    )


def crossed(result):
    return {name: router["batches"] for name, router in result.record["routers"].items()}


@pytest.mark.parametrize("fault", ["kill", "freeze"])
def test_traffic_goes_round_a_router_on_a_ring(ring, fault):
    assert crossed(ring.reference) == {"r1": TOTAL, "r2": TOTAL, "r3": TOTAL, "r4": 0, "r5": 0}
    run = struck_in_mid_phase(ring, fault, "r2")
    result = run.result()
    assert_undisturbed(ring, result)
    batches = crossed(result)
    assert batches["r4"] == batches["r5"] == TOTAL - batches["r2"] > 0 and batches["r3"] == TOTAL


@pytest.mark.parametrize("router", ["r1", "r3"])
def test_with_no_way_round_the_stream_waits_for_the_restart(ring, router):
    run = struck_in_mid_phase(ring, "kill", router)
    assert_undisturbed(ring, run.result())


def flap(router):
    """Three freezes that each just outlast a link's lease. The pauses are the fault, and wait for nothing."""
    for _ in range(3):
        router.suspend()
        try:
            time.sleep(LEASE_MS / 1000 + 0.7)
        finally:
            router.resume()
        time.sleep(0.2)


def test_idle_workers_hear_the_next_run_after_their_only_router_has_flapped(ring):
    pids = ring.pids()
    flap(psutil.Process(pids["r3"]))
    result = ring.project().run()
    assert_undisturbed(ring, result)
    assert ring.pids() == pids and not any(entity.restarts for entity in result.entities.values())


def test_a_run_goes_on_after_its_workers_only_router_has_flapped(ring):
    pids = ring.pids()
    router = psutil.Process(pids["r3"])
    with mid_phase(ring) as run:
        router.suspend()  # so that the work goes on into the first freeze
    flap(router)
    assert run.warning_about("no answer from")
    assert_undisturbed(ring, run.result())
    assert_undisturbed(ring, ring.project().run())
    assert ring.pids() == pids


def test_a_client_fails_over_from_a_frozen_router(ring):
    ring.spec["clients"]["c"]["router"] = ["r3", "r4"]
    ring.save().project().up()
    run = struck_in_mid_phase(ring, "freeze", "r3")
    result = run.result()
    assert_undisturbed(ring, result)
    assert crossed(result)["r3"] < TOTAL


@pytest.mark.parametrize("entity", ["c1", "c2", "s1"])
def test_a_death_is_noticed_by_name_and_the_phase_is_repeated(ring, entity):
    restarts = ring.entities()[entity].restarts
    run = struck_in_mid_phase(ring, "kill", entity)
    assert run.warning_about(entity)
    assert_undisturbed(ring, run.result(), attempts=2)
    assert ring.entities()[entity].restarts == restarts + 1


def test_a_worker_that_dies_comes_back(ring):
    with mid_phase(ring) as run:
        worker_of(ring, "c2", "w2").kill()
    assert_undisturbed(ring, run.result(), attempts=2)
    assert any("its worker w2 was killed by signal 9" in line.text for line in ring.project().logs(["w2"]))


@pytest.mark.parametrize(
    ("fault", "setting", "cause"), [("freeze", "patience", "no answer from w2"), ("kill", "retries", "used up")]
)
def test_a_client_that_stays_away_fails_the_run_and_earlier_phases_are_kept(ring, fault, setting, cause):
    ring.spec["experiment"][setting] = {"patience": 4, "retries": 0}[setting]
    run = struck_in_mid_phase(ring.save(), fault, "c2")
    record = run.result().record
    assert not record["ok"] and cause in record["error"] and "client c2 on edge2" in record["error"]
    assert [phase["complete"] for phase in record["phases"]] == [True, False]
    assert record["weights"] == ["weights/fed.safetensors"]
    ring.project().chaos("restore", "c2")
    assert_undisturbed(ring, ring.project().run())


@pytest.mark.parametrize(("entity", "cause"), [("mainServer", "the main server died"), ("apiServer", "apiServer")])
def test_a_servers_death_ends_the_run_and_nothing_of_it_reaches_the_next(ring, entity, cause):
    ring.spec["experiment"]["seed"] = 1
    run = struck_in_mid_phase(ring.save(), "kill", entity)
    record = run.result().record
    assert not record["ok"] and cause in record["error"]
    assert [phase["complete"] for phase in record["phases"]] == [True, False] and record["weights"]
    ring.spec["experiment"]["seed"] = 0
    assert_undisturbed(ring, ring.save().project().run())


def test_changing_a_model_in_mid_run_disturbs_nothing(ring):
    with mid_phase(ring) as run:
        ring.spec["models"]["mlp"]["optimizer"]["lr"] = 0.1
        ring.save().project().up()
    assert_undisturbed(ring, run.result())


def test_up_restarts_a_client_whose_worker_hangs(ring):
    worker_of(ring, "c2", "w2").suspend()
    assert ring.changes() == {("edge2", "c2", "restart"): "its worker w2 does not answer"}


def test_a_run_outlives_its_operator_refuses_a_second_and_can_be_attached_to(ring):
    with ring.gate.holding(lambda: ring.start("run", "--json")) as operator:
        operator.kill()
        operator.communicate()
        with pytest.raises(DeployError, match="a run is in progress"):
            ring.project().run()
    result = ring.project().run(attach=True)
    assert_undisturbed(ring, result)
    assert (result.folder / "models/mlp.py").exists()


def test_ctrl_c_stops_the_run_and_keeps_what_it_has(ring):
    with ring.gate.holding(lambda: ring.start("run", "--json")) as operator:
        operator.send_signal(signal.SIGINT)
        output, errors = operator.communicate(timeout=DEADLINE_SECONDS)
    assert operator.returncode == 130 and "stopped on request" in errors and '"complete": false' in output
    assert json.loads(output)["code"] == "interrupted"
    assert_undisturbed(ring, ring.project().run())


def test_a_step_longer_than_the_patience_is_no_death_but_a_stall_has_a_deadline(ring):
    ring.spec["experiment"] |= {"patience": 5, "stall_timeout": 7}
    with mid_phase(ring.save()) as run:
        error = run.result().record["error"]
    assert "is furthest behind" in error and "no answer" not in error


def test_chaos_names_what_it_cannot_do(ring):
    for action, name, message in [
        ("stop", "hub", "--on docker"),
        ("kill", "hub", "hub is a device"),
        ("kill", "R2", "did you mean 'r2'"),
        ("frezee", "r2", "did you mean 'freeze'"),
    ]:
        with pytest.raises(UsageError, match=message):
            ring.project().chaos(action, name)
    assert ring.cli("chaos", "freeze", "r2", "--for", "0").stdout == "Froze r2 on relay.\nRestored r2 on relay.\n"


def test_chaos_refuses_real_devices(workspace):
    workspace.with_web().spec["devices"] = {"hub": {"ssh": "127.0.0.1:1"}, "edge": {"ssh": "127.0.0.1:1"}}
    assert "refuses real devices" in workspace.save().cli("chaos", "kill", "r1", code=2).stderr


def own_memory(pid):
    process = psutil.Process(pid)
    return sum(each.memory_info().rss for each in (process, *process.children()))


def test_a_stalled_worker_holds_up_only_its_own_stream_and_memory_stays_bounded(workspace):
    spec = digits_spec(epochs=200)
    del spec["groups"]
    spec["sources"]["s1"]["policy"] = "casting"
    spec["experiment"] |= {"batch_size": 360, "patience": 120}
    gate = MidPhaseGate(workspace.with_digits(spec), "train", iteration=1).install()
    workspace.project().up()
    pids = workspace.pids()
    before = {name: own_memory(pids[name]) for name in ("s1", "r1", "r2")}
    with gate.holding(lambda: BackgroundRun(workspace.project)) as run:
        workspace.project().chaos("freeze", "c2")
    run.reach("train", 800)
    wait_until(lambda: any("w1 processed 800" in line.text for line in workspace.project().logs(["c1"])))
    assert not run.outcome.done()
    assert all(own_memory(pids[name]) - size < 20 * MIB for name, size in before.items()), "75 MB is waiting to be sent"
    workspace.project().chaos("restore", "c2")
    assert run.result().record["phases"][0]["batches"] == {"sent": 1600, "done": 1600, "lost": 0}


def test_a_50_mb_model_syncs_among_8_members(workspace):
    spec = digits_spec(epochs=1)
    spec["clients"]["c"]["workers"] = dict.fromkeys("wxyz", "mlp")
    spec["models"]["mlp"] |= {"layers": "64,3500,3500,10", "optimizer": {"type": "sgd", "lr": 0.05}}
    spec["groups"]["fed"] |= {"members": list("wxyz"), "every": 3}
    for phase in spec["experiment"]["phases"]:
        phase["streams"][0]["workers"] = ["fed"]
    workspace.with_digits(spec).project().up()
    result = workspace.project().run()
    assert result.ok and result.record["groups"]["fed"]["rounds"] == 2 and result.record["notices"] == []
    assert len(weights_of(result)["weights/fed.safetensors"]) > 50e6
    assert result.record["routers"]["r2"]["bytes"] > 2 * 2 * 8 * 50e6
