"""What a job writes comes home with its run."""

import errno

import pytest

from orchestrator.errors import DeployError
from orchestrator.fleet.inspect.download import Download
from orchestrator.runs.jobs import JobFollower
from tests.support.workspace import wait_until


def job(workspace, script, on="local"):
    """It works where torchrun's does, beside a copy of the user's files."""
    start = 'cd "$DEPLOY_STATE/work" && cp -Rp "$1/." . && '
    workspace.with_web({"job": {"command": ["sh", "-c", start + script, "sh", "{{ code }}", "{{ device.name }}"]}})
    workspace.write("train.py", "")
    workspace.write("notes.txt", "mine")
    project = workspace.save(workspace.spec | {"files": ["train.py", "notes.txt"]}).project(on=on)
    project.up()
    return project


def files_of(result):
    return {path.relative_to(result.folder / "files").as_posix(): path.read_text() for path in result.files}


def test_each_run_has_the_files_that_it_wrote_even_if_it_failed(workspace):
    first = "mkdir out __pycache__; echo $2 > out/model.pt; touch __pycache__/x.pyc; echo 1 > loss; ln -s / root"
    second = "echo 2 > loss; echo more >> notes.txt; [ $2 = hub ]"
    project = job(workspace, f"if [ -e out ]; then {second}; else {first}; fi")
    assert "The job wrote 4 files" in workspace.cli("run").stdout
    failed = project.run()
    assert files_of(project.runs()[0]) == {
        "hub/out/model.pt": "hub\n",
        "hub/loss": "1\n",
        "edge/out/model.pt": "edge\n",
        "edge/loss": "1\n",
    }
    edge = {name: text for name, text in files_of(failed).items() if name.startswith("edge/")}
    assert not failed.ok and edge == {"edge/loss": "2\n", "edge/notes.txt": "minemore\n"}


def test_files_that_cannot_be_saved_are_kept_there_until_they_can(workspace, monkeypatch):
    def full_disk(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    project = job(workspace, "echo $2 > model.pt; sleep 600")
    handle = project.start()
    wait_until(lambda: len([x for x in workspace.slot("hub").parent.rglob("model.pt") if x.read_text()]) == 2)
    with monkeypatch.context() as patch:
        patch.setattr(Download, "_write", full_disk)
        with pytest.raises(DeployError, match="No space left"):
            handle.cancel()
        with pytest.raises(DeployError) as refusal:
            project.down(purge=True)
        assert refusal.value.code == "not_collected"
    project.down(purge=True)
    assert files_of(project.runs()[-1]) == {"hub/model.pt": "hub\n", "edge/model.pt": "edge\n"}
    assert not workspace.slot("hub").exists()


def finished_unfollowed(workspace):
    project = job(workspace, "echo $2 > model.pt")
    project.start()
    wait_until(lambda: {each.state for each in workspace.entities().values()} == {"finished"})
    return project


def test_a_device_that_is_lost_during_a_purge_does_not_cost_the_others_their_files(workspace, monkeypatch):
    look = JobFollower._look

    def lose_edge(follower, device):
        if device == "edge":
            follower._connections[device].close()
        look(follower, device)

    project = finished_unfollowed(workspace)
    with monkeypatch.context() as patch:
        patch.setattr(JobFollower, "_look", lose_edge)
        with pytest.raises(DeployError) as refusal:
            project.down(purge=True)
    [folder] = project.down(purge=True).collected
    assert {path.parent.name for path in folder.glob("files/*/model.pt")} == {"hub", "edge"}
    assert refusal.value.code == "not_collected"


def test_a_container_is_not_replaced_with_the_only_copy(workspace, engine):
    project = job(workspace, "echo $2 > model.pt", on="docker")
    project.start()
    wait_until(lambda: {each.state for each in workspace.entities().values()} == {"finished"})
    workspace.spec["devices"]["edge"]["memory"] = "200M"
    workspace.save().project().up()
    assert [files_of(run) for run in project.runs()] == [{"edge/model.pt": "edge\n"}]


def test_a_purge_collects_from_the_place_that_a_device_has_left(workspace):
    finished_unfollowed(workspace)
    workspace.spec["devices"]["edge"]["home"] = str(workspace.folder / "elsewhere")
    folders = workspace.save().project().down(purge=True).collected
    assert sorted(path.read_text() for each in folders for path in each.glob("files/*/model.pt")) == ["edge\n", "hub\n"]
    assert not workspace.slot("edge").exists()


def test_a_purge_collects_from_under_a_devices_earlier_name(workspace):
    finished_unfollowed(workspace)
    workspace.write("deploy.yaml", (workspace.folder / "deploy.yaml").read_text().replace("edge", "rim"))
    folders = workspace.project().down(purge=True).collected
    assert sorted(path.read_text() for each in folders for path in each.glob("files/*/model.pt")) == ["edge\n", "hub\n"]
    assert not workspace.slot("edge").exists()


def test_a_forced_purge_brings_home_what_a_job_writes_as_it_is_stopped(workspace):
    project = job(workspace, "trap 'echo $2 > last.pt; exit' TERM; touch began; sleep 600 & wait")
    project.start()
    wait_until(lambda: len(list(workspace.slot("hub").parent.glob("*/entities/*/work/began"))) == 2)
    [folder] = project.down(purge=True, force=True).collected
    assert sorted(path.read_text() for path in folder.glob("files/*/last.pt")) == ["edge\n", "hub\n"]
