"""What earlier releases stored must open, resume and come down. See fixtures/README.md."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
import yaml

from orchestrator import write_report
from orchestrator.errors import DeployError, UsageError
from tests.support import reference
from tests.support.experiments import counts
from tests.support.workspace import ROOT, Workspace

TEAMS = {"solo": "net", "fed": "mlp", "bsp": "net", "ring": "mlp", "pipe": "mlp"}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(ROOT / "tests/fixtures/format1.tar.xz") as archive:
        archive.extractall(tmp_path / "archive", filter="tar")
    workspace = Workspace(tmp_path / "project")
    shutil.copytree(tmp_path / "archive/project", workspace.folder, dirs_exist_ok=True)
    shutil.move(tmp_path / "archive/home/local/stored", Path(os.environ["DEPLOY_HOME"], "local", "stored"))
    workspace.spec = yaml.safe_load(workspace.path.read_text())
    yield workspace
    workspace.project(on="local").down(purge=True, force=True)


def test_format_1_runs_open_whole_and_their_weights_load(stored, torch):
    finished, interrupted = stored.project().runs()
    assert finished.ok and interrupted.record["interrupted"]
    assert [phase.name for phase in finished.phases] == ["warm", "train", "test"]
    assert finished.phase("train").validation["fed"][-1].accuracy == 0.95 and len(finished.predictions()) == 5 * 40
    for runs in ([finished], [interrupted], [finished, interrupted]):
        assert "stored" in write_report(runs, stored.folder / f"{len(runs)}{runs[0].ok}.html").read_text()
    rows = reference.rows_of(stored.folder / "blobs.csv")
    assert reference.accuracy(reference.trained(finished, "mlp", "fed"), rows) > 0.95


def test_format_1_state_shows_and_comes_down_and_its_plan_is_understood(stored):
    assert {entity.state for entity in stored.entities().values()} == {"dead"}
    with pytest.raises(DeployError, match="the saved plan is stale"):
        stored.project().up(plan=stored.folder / "plan.json")
    before = [run.record for run in stored.project().runs()]
    assert stored.project().down(purge=True).purged
    assert not stored.slot("box").exists() and not list(stored.folder.glob(".deploy/*/up/*"))
    assert [run.record["phases"] for run in stored.project().runs()] == [each["phases"] for each in before]


def test_a_format_1_run_resumes_with_its_optimizers_and_only_as_it_was(stored, torch):
    from safetensors.torch import load_file

    finished, interrupted = stored.project().runs()
    authority = (stored.folder / ".deploy/stored/keys/ca.pem").read_bytes()
    stored.project().up()
    assert (stored.folder / ".deploy/stored/keys/ca.pem").read_bytes() == authority

    data = (stored.folder / "blobs.csv").read_text()
    stored.write("blobs.csv", "9" + data[1:])
    with pytest.raises(UsageError, match="the data has changed"):
        stored.project().run(resume=interrupted.folder)
    stored.write("blobs.csv", data)

    resumed = stored.project().run(resume=interrupted.folder)
    assert resumed.ok, resumed.error
    assert resumed.phases[0] == interrupted.phases[0]
    trained, scored = resumed.record["phases"][1:]
    assert counts(trained) == trained["planned"]
    # The rest of the interrupted epoch is batched afresh, so its short batch may come twice or not at all.
    assert scored["counters"]["rows"] == pytest.approx(41 * 150, abs=10)
    for team in TEAMS:
        old, new = finished.phase("train").validation[team], resumed.phase("train").validation[team]
        assert new[0] == old[0] or team == "pipe"
        assert len(new) == len(old) and new[-1].accuracy >= 0.9
    for team, member in (("solo", "solo"), ("ring", "ring1"), ("pipe", "pipe1"), ("bsp", "bsp_server2")):
        path = max(resumed.folder.glob(f"checkpoints/train/{team}/0*"))
        steps = {
            x.item() for key, x in load_file(path).items() if key.startswith(f"state/{member}/") and "steps/" in key
        }
        assert steps == {int(path.stem)}  # Adam's count has gone on from the old checkpoint's
