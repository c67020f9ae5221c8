"""Verbs whose output nobody reads, as after `| head`."""

import os
import subprocess

from tests.support.workspace import DEADLINE_SECONDS, DEPLOY


def unread(workspace, *arguments):
    """The exit code, with stdout and stderr on a pipe that has no reader."""
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        streams = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe}
        return subprocess.run(
            [*DEPLOY, *arguments], cwd=workspace.folder, timeout=DEADLINE_SECONDS, **streams
        ).returncode


def test_verbs_do_their_work_and_keep_their_verdicts(workspace):
    project = workspace.with_web().project()
    assert unread(workspace, "status", "--check", "--json") == 1
    assert unread(workspace, "plan", "--check") == 3
    assert unread(workspace, "up") == 0 and project.status().ready
    assert unread(workspace, "logs", "--follow") == unread(workspace, "status", "--watch") == 0
    assert unread(workspace, "down") == 0 and not any(workspace.pids().values())
    workspace.spec["routers"]["r1"]["device"] = "nowhere"
    assert unread(workspace.save(), "doctor") == 1


def test_a_job_runs_to_its_end(workspace, tmp_path):
    job = {"job": {"command": ["sh", "-c", f"echo begun; touch {tmp_path}/done; exit 1"]}}
    assert unread(workspace.with_web(job), "up", "--run") == 1 and (tmp_path / "done").exists()


def test_streams_that_are_closed_from_the_start_do_no_harm(workspace):
    command = ["sh", "-c", '"$@" >&- 2>&-', "sh", *DEPLOY, "plan", "--check"]
    assert subprocess.run(command, cwd=workspace.with_web().folder).returncode == 3
