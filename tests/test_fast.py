"""`pytest --fast` itself."""

import os
import subprocess
import sys

from tests.support.workspace import ROOT

CONFTEST = 'pytest_plugins = ["tests.conftest"]'
TESTS = """
import contextlib, os, subprocess
from concurrent.futures import ThreadPoolExecutor
import pytest

def start():
    subprocess.run(["touch", "started"])

@pytest.fixture(scope="module")
def started():
    start()

def test_passes(): pass
def test_fails(): assert False
def test_directly(): start()
def test_in_a_shell(): os.system("touch started")
def test_in_a_thread(): ThreadPoolExecutor().submit(start).result()
def test_in_a_fixture(started): pass
def test_in_the_same_fixture(started): pass
def test_hiding_the_refusal():
    with contextlib.suppress(BaseException):
        start()
def test_passes_afterwards(): pass
"""


def test_a_test_that_starts_a_process_is_left_out_and_the_others_count(tmp_path):
    (tmp_path / "conftest.py").write_text(CONFTEST)
    (tmp_path / "test_some.py").write_text(TESTS)
    command = [sys.executable, "-m", "pytest", "--fast"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 failed, 2 passed, 6 left out" in done.stdout, done.stdout + done.stderr
    again = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 failed, 2 passed, 6 deselected" in again.stdout, again.stdout + again.stderr
    (tmp_path / "test_some.py").write_text(TESTS.replace("def test_directly(): start()", "def test_directly(): pass"))
    changed = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "1 failed, 3 passed, 5 left out" in changed.stdout, changed.stdout + changed.stderr
    assert not (tmp_path / "started").exists()
