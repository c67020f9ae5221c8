"""A real supervisor, in a Python whose `posix_spawnp` falls short."""

import subprocess
import sys

import pytest

from orchestrator import locations
from orchestrator.errors import DeployError
from testbed.waiting import wait_until
from tests.support.pythons import write_script

PROGRAM = """
import builtins, os, sys, types
package, folder, error = sys.argv[1:]
sys.path.append(package)
from agent import oom, processes
from agent.supervisor import Supervisor

spawn = os.posix_spawnp
def spawn_without_setsid(*arguments, **options):
    if options.get("setsid"):
        raise getattr(builtins, error)("setsid is unavailable")
    return spawn(*arguments, **options)
os.posix_spawnp = spawn_without_setsid
oom.OomWatch = lambda slot: types.SimpleNamespace(look=lambda process: None)

job = [sys.executable, "-c", "import os; print('leads its group:', os.getpgrp() == os.getpid())"]
environment = {"DEPLOY_RELEASE": folder, processes.TOKEN: os.urandom(16).hex()}
Supervisor(None, folder, job, environment, is_job=True).detach()
"""


@pytest.mark.parametrize(
    ("error", "logged"),
    [("NotImplementedError", "leads its group: True"), ("ValueError", "ValueError: setsid is unavailable")],
)
def test_it_starts_its_child_without_setsid_and_logs_a_failure_of_its_own(tmp_path, error, logged):
    subprocess.run([sys.executable, "-I", "-c", PROGRAM, locations.PACKAGE, tmp_path, error], check=True)
    log = tmp_path / "log"
    wait_until(lambda: log.exists() and logged in log.read_text())


def faulty_python(folder, fault):
    """An interpreter that runs `fault` before the program that it is given."""
    program = f"import os, sys\n{fault}\nsys.argv = sys.argv[sys.argv.index('-c', 1) :]\nexec(sys.argv.pop(1))"
    return str(write_script(folder / "python", sys.executable, "-c", program))


def test_a_failure_of_its_own_reaches_the_error_the_status_and_the_log(workspace, tmp_path):
    python = faulty_python(tmp_path, "os.posix_spawnp = lambda *given, **options: 1 / 0")
    workspace.with_web().spec["devices"]["edge"]["python"] = python
    said = "its supervisor has failed: ZeroDivisionError: division by zero"
    with pytest.raises(DeployError, match=rf"(?s)r2.*{said}.*in _spawn"):
        workspace.save().project().up(rollback=False)
    assert (workspace.entities()["r2"].state, workspace.entities()["r2"].detail) == ("dead", said)


def test_a_failure_before_it_is_on_record_reaches_the_error(workspace, tmp_path):
    fault = "move = os.replace; os.replace = lambda old, new: move(old, '/full/x' if 'state.json' in new else new)"
    workspace.with_web().spec["devices"]["edge"]["python"] = faulty_python(tmp_path, fault)
    with pytest.raises(DeployError, match=r"edge: the supervisor of r2 has failed: FileNotFoundError.*/full"):
        workspace.save().project().up()
