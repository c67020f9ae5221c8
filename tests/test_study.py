"""The example study, as docs/study.md goes through it."""

import csv
import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from orchestrator import Project
from tests.support.workspace import ROOT, unique_name


@pytest.fixture
def study(tmp_path):
    leftovers = shutil.ignore_patterns("runs", "sweeps", ".deploy", "*.npz", "figure.*")
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=leftovers)
    return tmp_path / "examples/federated_study"


def test_the_page_leads_to_a_figure_in_which_skew_slows_learning(study):
    spec = study / "deploy.yaml"
    spec.write_text(spec.read_text().replace("name: study", f"name: {unique_name()}"))
    script = "".join(re.findall(r"(?s)```bash\n(.*?)```", (ROOT / "docs/study.md").read_text()))
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = ["bash", "-exc", f"trap 'deploy down --force' EXIT\n{script}"]
    done = subprocess.run(command, cwd=study.parents[1], env=env, capture_output=True, text=True, input="")
    assert done.returncode == 0, done.stdout + done.stderr

    with (study / "sweeps/splits/table.csv").open(encoding="utf-8-sig") as file:
        even, dirichlet, shards = (float(row["test.loss.mean"]) for row in csv.DictReader(file))
    assert even < shards < 0.5 and dirichlet < 0.5
    assert (study / "figure.pdf").read_bytes().startswith(b"%PDF")


def test_the_script_makes_the_files_that_the_papers_spec_reads(study):
    pixels = np.random.default_rng(0).integers(256, size=(300, 784), dtype=np.uint8)
    labels = np.arange(300, dtype=np.uint8) % 10
    for prefix, rows in (("train", slice(200)), ("t10k", slice(200, None))):
        (study / f"{prefix}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + pixels[rows].tobytes()))
        (study / f"{prefix}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + labels[rows].tobytes()))
    subprocess.run([sys.executable, study / "fashion.py", study], check=True)

    with np.load(study / "test.npz") as written:
        assert np.allclose(written["x"], pixels[200:] / 255) and np.array_equal(written["y"], labels[200:])
    assert Project(study / "paper.yaml").compile(study / "out")
