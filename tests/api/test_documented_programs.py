"""The later programs of docs/python.md. tests/test_docs.py runs the first."""

import re
import subprocess
import sys

import pytest

from tests.support.workspace import ROOT

PROGRAMS = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())[1:]


@pytest.mark.parametrize("program", PROGRAMS, ids=["handle", "mapping"])
def test_it_ends_with_a_complete_run(workspace, program):
    workspace.cli("init")
    done = subprocess.run([sys.executable, "-c", program], cwd=workspace.folder, capture_output=True, text=True)
    assert done.stdout.endswith("True\n"), done.stderr
