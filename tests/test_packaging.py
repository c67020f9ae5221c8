"""The package as users install it, outside the checkout."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.support.workspace import ROOT


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(1800)
def test_init_and_up_run_work_from_a_built_wheel(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache", ".deploy"))
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=source)  # by way of the sdist
    shutil.rmtree(source)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    run(
        sys.executable,
        "-m",
        "pip",
        "--python",
        "venv/bin/python",
        "install",
        "--no-compile",
        *tmp_path.glob("*.whl"),
        cwd=tmp_path,
    )
    deploy, project = tmp_path / "venv/bin/deploy", tmp_path / "My Project"

    run(deploy, "init", project, cwd=tmp_path)
    try:
        record = json.loads(run(deploy, "up", "--run", "--json", cwd=project))
    finally:
        run(deploy, "down", cwd=project)
    assert record["cluster"].startswith("my-project-") and record["phases"][-1]["accuracy"] >= 0.95


def test_init_overwrites_nothing(workspace):
    workspace.write("deploy.yaml", "mine")
    assert "already exists" in workspace.cli("init", code=2).stderr
    assert [path.read_text() for path in workspace.folder.iterdir()] == ["mine"]
