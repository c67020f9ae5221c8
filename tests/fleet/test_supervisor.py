"""A real supervisor, in a Python whose `posix_spawnp` falls short."""

import subprocess
import sys

import pytest

from orchestrator import locations
from testbed.waiting import wait_until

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
