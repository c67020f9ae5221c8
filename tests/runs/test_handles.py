"""A run that is started and left: its handle, `run --detach`, `runs` and `cancel`."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator import DeployError, RunResult
from orchestrator.protocol import events
from tests.support.experiments import one_device, plan_experiment, running, stream
from tests.support.unattended import GATED_TASK, Gate
from tests.support.workspace import unique_name, wait_until


@pytest.fixture(scope="module")
def gate(tmp_path_factory):
    return Gate(tmp_path_factory.mktemp("gate") / "open")


@pytest.fixture(scope="module")
def standing(tmp_path_factory, gate):
    models = {"mlp": {"type": "classification", "layers": "64,16,10"}, "gate": {"task": "gate:Gate"}}
    yield from running(tmp_path_factory, one_device(unique_name(), models, env=gate.env), {"gate.py": GATED_TASK})


@pytest.fixture
def cluster(standing, gate):
    """Its run trains, waits at the gate, and then predicts."""
    gate.close()
    waiting = {"streams": [stream("s2", "gate", rows=[0, 32])]}
    scoring = {"type": "prediction", "streams": [stream("s1", "mlp")]}
    yield plan_experiment(standing, {"streams": [stream("s1", "mlp")]}, waiting, scoring)
    gate.open()
    standing.project().cancel()


def reach_the_gate(handle):
    return next(each for each in handle.events() if each.event == events.PhaseStarted("p1"))


def lasting(logged):
    return [each for each in logged if not isinstance(each.event, events.PhaseProgressed)]


def test_every_follower_hears_the_same_events_and_gets_the_same_result(cluster, gate):
    handle = cluster.project().start(set={"experiment.seed": 4})
    other = cluster.project().attach()
    mark = reach_the_gate(other)
    assert other.name == handle.name and mark in list(handle.events(follow=False))
    with pytest.raises(DeployError, match="did not end within 0 s") as timeout:
        handle.result(timeout=0)
    assert timeout.value.code == "run_in_progress"

    with ThreadPoolExecutor(4) as pool:
        heard = [pool.submit(list, each) for each in (handle.events(), other.events(since=mark.number))]
        results = [pool.submit(each.result) for each in (handle, other)]
        gate.open()
    whole, rest = (lasting(each.result()) for each in heard)
    assert whole == lasting(handle.events()) and rest == whole[whole.index(mark) + 1 :]
    assert whole[0].event.about.settings == {"experiment.seed": 4} and whole[-1].event == events.RunEnded(None)
    first, second = (each.result() for each in results)
    assert first.ok and first.record == second.record == RunResult.load(handle.folder).record
    assert first.phases == [each.event.record for each in whole if isinstance(each.event, events.PhaseEnded)]
    assert len(first.predictions()) == 1797 and handle.cancel().ok


def test_a_cancelled_run_keeps_its_complete_phases_and_is_resumed(cluster, gate):
    handle = cluster.project().start()
    reach_the_gate(handle)
    stopped = handle.cancel()
    assert stopped.error == "phase p1: the run was stopped on request." and stopped.record["interrupted"]
    assert stopped.typed.complete_phases() == ["p0"] and handle.result().record == stopped.record
    gate.open()
    assert cluster.project().start(resume=True).result().ok


def test_a_detached_run_is_listed_in_each_of_its_states(cluster, gate):
    def latest():
        return cluster.json("runs")["runs"][-1]

    name = cluster.json("run", "--detach", "--set", "experiment.seed=2")["run"]
    handle = cluster.project().attach()
    reach_the_gate(handle)
    expected = {"run": name, "state": "running", "phase": "p1", "collected": False, "settings": {"experiment.seed": 2}}
    assert expected.items() <= latest().items()
    assert cluster.json("run", "--detach", code=1)["code"] == "run_in_progress"
    gate.open()
    list(handle.events())
    assert {"run": name, "state": "complete", "collected": False, "folder": None}.items() <= latest().items()
    assert cluster.json("cancel")["run"] is None and cluster.json("run", "--attach")["run"] == name
    assert {"state": "complete", "collected": True, "folder": f"runs/{name}"}.items() <= latest().items()

    gate.close()
    name = cluster.json("run", "--detach")["run"]
    assert f"Stopped the run {name}" in cluster.cli("cancel").stdout
    assert [name, "stopped"] in [line.split()[:2] for line in cluster.cli("runs").stdout.splitlines()]


def test_the_events_outlast_the_api_server_and_a_torn_last_line(cluster):
    handle = cluster.project().start()
    mark = reach_the_gate(handle)
    before = [each for each in lasting(handle.events(follow=False)) if each.number <= mark.number]
    pid = cluster.pids()["apiServer"]
    cluster.project().chaos("kill", "apiServer")
    wait_until(lambda: (now := cluster.entities()["apiServer"]).pid != pid and now.state == "ready")
    with (cluster.slot("box") / "entities/apiServer/runs" / handle.name / ".events.jsonl").open("a") as log:
        log.write('{"number": 999, "sec')
    *logged, end = lasting(handle.events())
    assert logged == before and "apiServer died" in end.event.error
    assert cluster.json("runs")["runs"][-1]["state"] == "failed"
    assert handle.result().error == end.event.error and handle.result().typed.complete_phases() == ["p0"]


def test_a_job_is_detached_listed_cancelled_and_awaited(workspace):
    gate = Gate(workspace.folder / "open")
    script = 'echo waiting; until [ -e "$GATE" ]; do sleep 0.05; done; echo done'
    workspace.with_web({"job": {"command": ["sh", "-c", script]}}).spec["env"] = gate.env
    project = workspace.save().project()
    project.up()
    name = workspace.json("run", "--detach")["run"]
    assert [(each.run, each.state) for each in project.list_runs().runs] == [(name, "running")]
    assert workspace.json("cancel")["run"] == name and not any(workspace.pids().values())
    handle = project.start()
    with pytest.raises(DeployError, match="did not end within"):
        handle.result(timeout=0)
    gate.open()
    assert handle.result().ok and (handle.folder / "logs/edge.log").read_text().count(" waiting\n") == 1
    assert [(each.run, each.state) for each in project.list_runs().runs] == [
        (name, "stopped"),
        (handle.name, "complete"),
    ]
