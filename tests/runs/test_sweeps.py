"""Sweeps on a real cluster."""

import json
import signal

import numpy as np
import pandas as pd
import pytest

from orchestrator import DeployError, RunResult, compare_runs
from orchestrator.events import Events
from tests.support.experiments import one_device, running, stream
from tests.support.workspace import unique_name, wait_until

SECRET = "hunter2-hunter2"
LR, MODE, GATE = "models.m.optimizer.lr", "models.m.config.mode", "models.m.config.gate"
TASK = """
import os, time
from pathlib import Path


class Mine:
    def train(self, context):
        mode = context.config["mode"]
        if mode == "=broken":
            raise ValueError(f"broken on purpose, with {os.environ['TOKEN']}")
        gate = Path(context.config.get("gate", ""))
        if mode == "held":
            gate.with_suffix(".reached").touch()
        while mode == "held" and gate.exists():
            time.sleep(0.02)
        for batch in context.reader:
            context.step(batch)
"""


@pytest.fixture
def gate(tmp_path):
    """While this file exists, a trial with the mode `held` waits."""
    path = tmp_path / "gate"
    path.touch()
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    model = {"type": "classification", "layers": [64, 10], "optimizer": {"type": "sgd", "lr": 0.1}, "task": "mine:Mine"}
    spec = one_device(unique_name(), {"m": model | {"config": {"mode": "plain"}}})
    train = {"name": "train", "type": "training", "epochs": 2, "validation": "every_epoch"}
    phases = [each | {"streams": [stream("s1", "m")]} for each in (train, {"name": "test", "type": "prediction"})]
    spec["experiment"] = {"data": {"path": "digits.csv", "holdout": 0.2}, "batch_size": 256, "phases": phases}
    spec["sources"]["s2"]["file"] = "/nowhere.csv"
    yield from running(tmp_path_factory, spec | {"env": {"TOKEN": SECRET}}, {"mine.py": TASK})


@pytest.fixture
def cluster(shared):
    """Its files are put back afterwards."""
    files = {name: (shared.folder / name).read_bytes() for name in ("deploy.yaml", "digits.csv")}
    yield shared
    for name, content in files.items():
        shared.write(name, content)


def folders(cluster):
    return set((cluster.folder / "runs").glob("*"))


def held_sweep(cluster, gate, *arguments):
    """Returns once it has come to a trial that is held."""
    process = cluster.start("sweep", *arguments, f"--set={GATE}={gate}", "--json")
    wait_until(lambda: gate.with_suffix(".reached").exists() or process.poll() is not None)
    assert process.poll() is None, process.communicate()
    return process


def test_a_grid_gives_what_single_runs_give_and_survives_failed_trials(cluster):
    pids = cluster.pids()
    arguments = ["sweep", "--set", f"{MODE}==broken,plain", "--set", "models.m.layers=[64, 10],[64, 8, 10]"]
    found = cluster.json(*arguments, "--seeds", "2", "--set", f"env.TOKEN={SECRET}", code=1)
    assert found["code"] == "run_failed" and [run["ok"] for run in found["runs"]] == [False] * 4 + [True] * 4
    assert [run["seed"] for run in found["runs"]] == [0, 1] * 4 and "broken on purpose" in found["runs"][0]["error"]
    assert [(row["runs"], row["planned"]) for row in found["table"]] == [(0, 2), (0, 2), (2, 2), (2, 2)]
    table = pd.read_csv(cluster.folder / found["csv"])
    assert table[MODE].tolist() == ["'=broken", "'=broken", "plain", "plain"]
    for place, row in list(enumerate(found["table"]))[2:]:
        own = [run for run in found["runs"] if run["settings"] == row["settings"]]
        losses = [
            json.loads((cluster.folder / x["folder"] / "record.json").read_text())["phases"][1]["loss"] for x in own
        ]
        expected = [np.mean(losses), np.std(losses, ddof=1), 2]
        assert list(row["scores"]["test.loss"].values()) == pytest.approx(expected) and expected[1] > 0
        assert table.loc[place, ["test.loss.mean", "test.loss.std", "test.loss.n"]].tolist() == pytest.approx(expected)
    alone = cluster.project().run(set={"models.m.layers": [64, 8, 10], "experiment.seed": 1})
    assert alone.phase("test").loss == losses[1] and cluster.pids() == pids

    assert "0 of 2" in cluster.cli("report", found["folder"]).stdout
    loose = compare_runs([cluster.folder / run["folder"] for run in found["runs"]])
    assert sorted(row.seeds for row in loose.table) == [[], [], [0, 1], [0, 1]]
    assert list(loose.keys.values()) == ["layers", "mode"]
    stored = [path for path in (cluster.folder / "sweeps").rglob("*") if path.is_file()]
    assert not any(SECRET in path.read_text() for path in stored) and SECRET not in json.dumps(found)


def test_each_trial_reads_its_own_file_on_the_device(cluster):
    rows = (cluster.folder / "digits.csv").read_text().splitlines(keepends=True)
    files = [cluster.write(f"own{size}.csv", "".join(rows[:size])) for size in (200, 300)]
    phases = [{"name": "train", "type": "training", "streams": [stream("s2", "m")]}]
    result = cluster.project().sweep({"sources.s2.file": files, "experiment.phases": [phases], "experiment.data": {}})
    assert [RunResult.load(run.folder).phase("train").samples for run in result.runs] == [200, 300] and result.ok


def test_a_model_that_cannot_be_built_fails_only_its_own_trials(cluster):
    result = cluster.project().sweep({"models.m.task": ["mine:Missing", "mine:Mine"]})
    assert [run.state for run in result.runs] == ["failed", "complete"] and "Missing" in result.runs[0].error


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({LR: [0.1, 0.2, "fast"]}, "in the trial lr=fast"),
        ({LR: [0.1, 0.2], "clients.c.threads": [None, 3]}, "--set clients.c.threads: .* needs `deploy up`"),
        ({"env.TOKEN": [SECRET, "other"]}, "--set env.TOKEN: that needs `deploy up`"),
        ({LR: [0.1, 0.2], "models.m.optimizer": "adam"}, "give the same spec"),
    ],
)
def test_nothing_trains_unless_every_combination_can(cluster, values, message):
    before = folders(cluster)
    with pytest.raises(DeployError, match=message) as refusal:
        cluster.project().sweep(values, out=cluster.folder / "refused")
    assert refusal.value.exit_code == 2 and folders(cluster) == before and not (cluster.folder / "refused").exists()


def test_ctrl_c_stops_the_run_and_the_same_command_goes_on(cluster, gate):
    arguments = ["--set", f"{MODE}=plain,held,last"]
    process = held_sweep(cluster, gate, *arguments)
    process.send_signal(signal.SIGINT)
    stopped = json.loads(process.communicate()[0])
    assert process.returncode == 130 and [run["state"] for run in stopped["runs"]] == ["complete", "stopped", "not run"]
    assert cluster.project().cancel() is None
    gate.unlink()
    before = folders(cluster)
    found = cluster.json("sweep", *arguments, f"--set={GATE}={gate}")
    assert found["runs"][0] == stopped["runs"][0] and len(folders(cluster) - before) == 2 and found["ok"]


def test_ctrl_c_just_as_a_run_has_started_leaves_none_going(cluster, gate, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("orchestrator.api.following.Following.follow", interrupt)
    result = cluster.project().sweep({MODE: "held", GATE: gate})
    assert result.failure.code == "interrupted" and result.runs[0].state == "stopped"
    assert cluster.project().cancel() is None


@pytest.mark.parametrize("change", ["nothing", "the spec", "it ends unseen"])
def test_after_a_kill_the_run_in_progress_counts_once_unless_the_spec_has_changed(cluster, gate, change):
    class Opening(Events):
        def step(self, text):
            if text.startswith("Following"):
                gate.unlink()

        def trial(self, number, total, name):
            gate.unlink(missing_ok=True)

    before = folders(cluster)
    process = held_sweep(cluster, gate, "--set", f"{MODE}=held", "--seeds", "2")
    handle = cluster.project().attach()
    process.kill()
    process.communicate()
    if change == "the spec":
        cluster.write("deploy.yaml", cluster.path.read_text().replace("batch_size: 256", "batch_size: 128"))
    elif change == "it ends unseen":
        gate.unlink()
        assert list(handle.events())
    result = cluster.project(events=Opening()).sweep({MODE: "held", GATE: gate}, seeds=2)
    counts = change != "the spec"
    assert result.ok and result.table[0].seeds == [0, 1] and len(folders(cluster) - before) == (2 if counts else 3)
    assert (result.runs[0].folder == handle.folder) == RunResult.load(handle.folder).ok == counts


def test_results_of_other_data_are_never_mixed_in(cluster):
    rows = (cluster.folder / "digits.csv").read_text()

    class Editing(Events):
        def trial(self, number, total, name):
            cluster.write("deploy.yaml", cluster.path.read_text().replace("epochs: 2", "epochs: 1"))
            cluster.write("digits.csv", rows.split("\n", 1)[1])

    spec = cluster.path.read_text()
    first = cluster.project().sweep(seeds=1)
    stopped = cluster.project(events=Editing()).sweep(seeds=2)
    assert "has changed while the sweep ran" in stopped.error and stopped.table[0].seeds == [0]
    cluster.write("deploy.yaml", spec)
    other = cluster.project().sweep(seeds=1)
    assert other.ok and other.folder == first.folder and other.runs[0].folder != first.runs[0].folder
    cluster.write("digits.csv", rows)
    assert cluster.project().sweep(seeds=1).runs == first.runs
    assert cluster.project().sweep(seeds=1, fresh=True).runs[0].folder != first.runs[0].folder

    stored = first.folder / "sweep.json"
    stored.write_text(stored.read_text().replace('"format": 1', '"format": 2'))
    with pytest.raises(DeployError, match="newer deploy"):
        cluster.project().sweep(seeds=1)
