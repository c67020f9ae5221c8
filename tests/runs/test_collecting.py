"""A run's results reach runs/ whoever follows it, and whatever happens to the API server."""

import json
import os
import signal

import pytest

from orchestrator import RunResult
from testbed.ring import BackgroundRun, weights_of
from tests.support.experiments import one_device, plan_experiment, stream
from tests.support.first_release import FINISHED, INTERRUPTED, stored_project
from tests.support.unattended import GATED_TASK, Gate, stored_runs, unfollowed
from tests.support.workspace import Workspace, is_running, unique_name, wait_until


def gated_spec(name):
    models = {"mlp": {"type": "classification", "layers": "64,16,10"}, "gate": {"task": "gate:Gate"}}
    return one_device(name, models)


def plan(workspace, checkpoint="every_epoch"):
    """The run waits at the gate, which has checkpoints before it and more training after it."""
    training = {"streams": [stream("s1", "mlp")], "checkpoint": checkpoint, "overwrite_checkpoints": True, "epochs": 3}
    waiting = {"streams": [stream("s2", "gate", rows=[0, 32])]}
    scoring = {"type": "prediction", "streams": [stream("s1", "mlp")]}
    return plan_experiment(workspace, training, waiting, training, scoring)


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    workspace = Workspace(tmp_path_factory.mktemp("collecting") / "project")
    workspace.gate = Gate(workspace.folder / "open")
    workspace.with_digits(gated_spec(unique_name()) | {"env": workspace.gate.env}).write("gate.py", GATED_TASK)
    try:
        plan(workspace).project().up()
        workspace.gate.open()
        workspace.reference = workspace.project().run()
        yield workspace
    finally:
        workspace.clean_up()


@pytest.fixture
def cluster(standing):
    standing.gate.open()
    plan(standing).project().up()
    return standing


@pytest.fixture
def checkout(cluster, make_workspace):
    """Makes another checkout of the same spec, which has no keys and no runs."""

    def make():
        other = make_workspace().with_digits(cluster.spec)
        other.write("gate.py", GATED_TASK)
        return other

    return make


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and "tensorboard" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths if path.name != "record.json"}


def assert_whole(cluster, folder):
    result = RunResult.load(folder)
    assert result.ok and result.record["collected"], result.record["error"]
    assert [each.loss for each in result.phases] == [each.loss for each in cluster.reference.phases]
    assert files(folder) == files(cluster.reference.folder) and (folder / "tensorboard/mlp/train").is_dir()


def restart(cluster, entity):
    before = cluster.pids()[entity]
    cluster.project().chaos("kill", entity)
    wait_until(lambda: (now := cluster.entities()[entity]).pid != before and now.state == "ready")


def cut_power(cluster):
    processes = cluster.processes()
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for process in processes:
            process.send_signal(signal_number)
    wait_until(lambda: not any(is_running(process.pid) for process in processes))


@pytest.mark.parametrize("fault", ["restart", "power cut", "power cut, then up"])
def test_a_finished_run_that_nobody_followed_outlasts_the_api_server(cluster, checkout, fault):
    name = unfollowed(cluster, checkout())
    restart(cluster, "apiServer") if fault == "restart" else cut_power(cluster)
    if fault.endswith("up"):
        cluster.project().up()
    result = checkout().project().run(attach=True)
    assert result.folder.name == name
    assert_whole(cluster, result.folder)


@pytest.mark.parametrize("fault", ["none", "frozen", "power cut"])
def test_down_collects_it_before_it_purges_and_says_so(cluster, checkout, fault):
    name = unfollowed(cluster, checkout())
    if fault == "frozen":
        cluster.project().chaos("freeze", "apiServer")
    elif fault == "power cut":
        cut_power(cluster)
    done = cluster.cli("down", *["--purge"] * (fault == "power cut"))
    assert f"Collected the run {name} into runs/{name}." in done.stdout
    assert_whole(cluster, cluster.folder / "runs" / name)
    assert cluster.slot("box").exists() == (fault != "power cut") and cluster.json("down")["collected"] == []


def test_a_run_that_cannot_be_saved_here_is_not_purged_there(cluster, checkout):
    name, other = unfollowed(cluster, checkout()), checkout()
    obstacle = other.write("runs", "")
    error = other.json("down", "--purge", code=1)["error"]
    assert f"the run {name} cannot be saved" in error and "--forget" in error and not any(cluster.pids().values())
    obstacle.unlink()
    assert_whole(cluster, other.project().run(attach=True).folder)


def test_a_new_run_collects_it_first_and_only_collected_runs_are_pruned(cluster, checkout):
    name, other = unfollowed(cluster, checkout()), checkout()
    assert f"Collecting the run {name}" in other.cli("run").stderr
    assert_whole(cluster, other.folder / "runs" / name)
    names = [other.project().run().folder.name for _ in range(3)]
    assert sorted(path.name for path in stored_runs(cluster)) == sorted(names)


def test_a_partial_copy_is_completed_though_another_checkout_has_collected_the_run(cluster, checkout):
    starter = checkout()
    name = unfollowed(cluster, starter)
    cluster.project().run(attach=True)
    assert "is complete" in starter.cli("run", "--resume", code=2).stderr
    assert_whole(cluster, starter.folder / "runs" / name)


def test_a_run_cut_short_by_the_api_servers_death_is_resumed_and_whole_in_any_checkout(cluster, checkout):
    name = unfollowed(cluster, checkout(), finishes=False)
    restart(cluster, "apiServer")
    cluster.gate.open()
    resumer = checkout()
    assert f"Resuming {name} in phase p1" in resumer.cli("run", "--resume").stderr
    cut_short, resumed = resumer.project().runs()
    assert "apiServer died" in cut_short.error and "checkpoints/p0/mlp/00000171.safetensors" in files(cut_short.folder)
    elsewhere = checkout().project().run(attach=True)
    assert weights_of(resumed) == weights_of(cluster.reference) and files(elsewhere.folder) == files(resumed.folder)
    assert "checkpoints/p0/mlp/final.safetensors" in files(elsewhere.folder)


def test_checkpoints_that_nobody_fetched_are_replaced_on_the_device_and_resumed_from(cluster, checkout):
    phase = {"streams": [stream("s1", "mlp")], "checkpoint": "every_epoch", "overwrite_checkpoints": True}
    plan_experiment(cluster, phase | {"epochs": 100_000})
    earlier = stored_runs(cluster)
    with checkout().start("run") as operator:
        [folder] = wait_until(lambda: stored_runs(cluster) - earlier)
        operator.kill()
    first = min(wait_until(lambda: list(folder.glob("checkpoints/p0/mlp/0*"))))
    wait_until(lambda: not first.exists())
    cut_power(cluster)
    latest = max(folder.glob("checkpoints/p0/mlp/0*"))
    [collected] = cluster.project().down().collected
    assert [path.name for path in collected.glob("checkpoints/p0/mlp/*.safetensors")] == [latest.name]
    cluster.project().up()
    with cluster.start("run", "--resume") as operator:
        assert any(f"from mlp at iteration {int(latest.stem)}" in line for line in operator.stderr)
        wait_until(lambda: len(list(folder.parent.glob("*/checkpoints/p0/mlp"))) > 1)
        operator.kill()
    cluster.project().down(force=True)


def test_a_forced_down_keeps_what_a_run_has_for_itself_and_for_a_follower(cluster, checkout):
    name = unfollowed(cluster, checkout(), finishes=False)
    follower = BackgroundRun(checkout().project, attach=True).reach("p0", 1)
    assert cluster.json("down", "--force", "--purge")["collected"] == [f"runs/{name}"]
    ours, theirs = RunResult.load(cluster.folder / "runs" / name), follower.result()
    assert ours.error == theirs.error == "phase p1: the run was stopped on request."
    assert weights_of(ours) and files(ours.folder) == files(theirs.folder)


def test_any_number_of_followers_end_with_a_whole_result(cluster, checkout):
    plan(cluster, checkpoint={"every_iterations": 1})
    starter, others = checkout(), [checkout(), checkout()]
    cluster.gate.close()
    threads = [BackgroundRun(starter.project).reach("p0", 1)]
    threads += [BackgroundRun(each.project, attach=True).reach("p0", 1) for each in (starter, starter, others[0])]
    processes = [each.start("run", "--attach", "--json") for each in (starter, starter, others[0], others[1])]
    for process in processes:
        assert any(line.startswith("p0: ") for line in process.stderr)
    # One of them is suspended while the others run to the end, and the files that it was told of are replaced.
    os.kill(processes[-1].pid, signal.SIGSTOP)
    cluster.gate.open()
    records = [each.result().to_json() for each in threads]
    os.kill(processes[-1].pid, signal.SIGCONT)
    records += [json.loads(process.communicate(timeout=60)[0]) for process in processes]
    assert [(each["ok"], each["phases"]) for each in records] == [(True, records[0]["phases"])] * 8
    copies = [files(RunResult.load(each.folder / "runs" / records[0]["run"]).folder) for each in (starter, *others)]
    assert copies[0] == copies[1] == copies[2] and copies[0].keys() == files(cluster.reference.folder).keys()
    for name in ("weights/mlp.safetensors", "predictions/p3.csv"):
        assert copies[0][name] == files(cluster.reference.folder)[name]


def test_attaching_again_leaves_a_collected_folder_as_the_user_has_it(cluster):
    folder = cluster.project().run().folder
    (folder / "models/mlp.py").write_text("# mine\n")
    assert cluster.project().run(attach=True).ok and (folder / "models/mlp.py").read_text() == "# mine\n"


def test_up_collects_from_a_device_that_the_api_server_leaves(cluster, checkout):
    name = unfollowed(cluster, checkout())
    moved = cluster.spec | {"devices": {"box": {}, "door": {}}, "api_server": {"device": "door"}}
    cluster.write("deploy.yaml", moved)
    assert f"Collecting the run {name}" in cluster.cli("up").stderr
    assert_whole(cluster, cluster.folder / "runs" / name)


def test_down_collects_the_files_of_a_run_of_the_first_release(tmp_path, monkeypatch):
    stored = stored_project(tmp_path, monkeypatch)
    runs = stored.folder / "runs"
    (runs / FINISHED).rename(tmp_path / "as it was")
    before = RunResult.load(runs / INTERRUPTED), files(runs / INTERRUPTED)
    assert f"runs/{FINISHED}" in stored.json("down", "--purge")["collected"] and not stored.slot("box").exists()
    final = runs / FINISHED / "checkpoints/train/fed/final.safetensors"
    assert final.read_bytes() == (tmp_path / "as it was/weights/fed.safetensors").read_bytes()
    assert "its record was lost" in RunResult.load(runs / FINISHED).error and stored.cli("report", FINISHED)
    assert RunResult.load(runs / INTERRUPTED).record == before[0].record | {"collected": True}
    assert files(runs / INTERRUPTED) == before[1]


def test_a_jobs_output_that_nobody_followed_is_collected_by_the_next_job_and_by_down(workspace):
    gate = Gate(workspace.folder / "open")
    script = 'echo waiting; until [ -e "$GATE" ]; do sleep 0.05; done; echo done'
    workspace.with_web({"job": {"command": ["sh", "-c", script]}}).spec["env"] = gate.env
    workspace.save().project().up()
    for verb in (["run"], ["down", "--purge"]):
        gate.close()
        with workspace.start("run") as operator:
            assert any("waiting" in line for line in operator.stderr)
            operator.kill()
        gate.open()
        wait_until(lambda: {each.state for each in workspace.entities().values()} == {"finished"})
        earlier = len(workspace.project().runs())
        assert "Collecting the job's output" in workspace.cli(*verb).stderr
        collected = workspace.project().runs()[earlier]
        assert collected.ok and " done\n" in (collected.folder / "logs/edge.log").read_text()
