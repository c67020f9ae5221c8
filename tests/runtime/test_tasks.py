"""Users' own tasks, on real processes."""

import shutil

import pytest
import yaml

from testbed.ring import BackgroundRun
from tests.support import reference
from tests.support.experiments import counts, experiment, one_device, plan_experiment, running, stream
from tests.support.wheels import make_wheel, use_only
from tests.support.workspace import ROOT, unique_name, wait_until

TASKS = """
import time, torch
from orchestrator.runtime.task import Task

class Probe(Task):
    '''Each task adds 1 to its own cell, so a pull shows how far the others are.'''
    def train(self, context):
        context.create("steps", torch.zeros(context.count))
        lead = 0
        for _ in context.reader:
            seen = context.pull("steps")
            assert seen[context.index] == context.iteration and context.clock("steps") == seen.min()
            lead = max(lead, context.iteration - int(seen.min()))
            time.sleep(0.02 * (context.index == 2))
            context.push("steps", torch.eye(context.count)[context.index])
            context.add_counter("pushes")
            context.advance()
        context.set_counter("lead", lead)
        context.barrier()
        assert context.pull("steps").tolist() == [15.0] * context.count

class Slow:
    def preprocess(self, batch):
        time.sleep(self.context.config["seconds"] * (40 if self.context.index == 3 else 1))
        self.context.add_counter("rows", len(batch.labels))
        return batch.features / 16, batch.labels

class Words(Task):
    def parse(self, record):
        mood, _, text = record.partition(": ")
        return [len(word) for word in text.split()], int(mood == "é")

class Faulty(Task):
    def train(self, context):
        self.helper(context)

    def helper(self, context):
        if context.phase == "p0":
            raise ValueError("the user's own mistake")
        if context.phase == "matrix":
            context.pull("nothing")
        if context.phase == "endless":
            context.add_counter("began")
            time.sleep(600)
        next(context.reader)
"""


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    mlp = {"type": "classification", "layers": "64,32,10", "optimizer": {"lr": 0.01}}
    words = {"type": "text_classification", "layers": "5,8,2", "vocabulary": 9, "optimizer": {"lr": 0.05}}
    models = {
        "probe": {"task": "tasks:Probe"},
        "slow": mlp | {"task": "tasks:Slow", "config": {"seconds": 0.004}},
        "words": words | {"task": "tasks:Words"},
        "faulty": {"task": "tasks:Faulty"},
    }
    groups = {sync: {"strategy": "parameter_server", "sync": sync} for sync in ("bsp", "ssp", "async")}
    groups["ssp"] |= {"staleness": 2, "shards": 2}
    workers = {f"{name}{n}": "probe" for name in groups for n in range(3)}
    groups["fed"] = {"strategy": "fedavg", "every": 2, "stragglers": {"drop": 0.25}}
    groups["ps"] = {"strategy": "parameter_server", "shards": 2, "stragglers": {"drop": 0.25}}
    workers |= {f"{name}{n}": "slow" for name in ("fed", "ps") for n in range(4)} | {
        "words": "words",
        "faulty": "faulty",
    }
    groups = {name: x | {"members": [each for each in workers if each[:-1] == name]} for name, x in groups.items()}
    yield from running(tmp_path_factory, one_device(unique_name(), models, workers, groups=groups), {"tasks.py": TASKS})


@pytest.mark.parametrize(("sync", "leads"), [("bsp", {0}), ("ssp", {2}), ("async", range(3, 15))])
def test_tasks_share_matrices_and_never_get_further_apart_than_their_sync_allows(shared, sync, leads):
    result = experiment(shared, {"streams": [stream("s1", sync, rows=[0, 45])]}, batch_size=1)
    assert result.ok, result.record["error"]
    [phase] = result.record["phases"]
    assert max(worker["counters"]["lead"] for worker in phase["workers"].values()) in leads
    assert phase["counters"]["pushes"] == counts(phase) == 45


@pytest.mark.parametrize("group", ["fed", "ps"])
def test_a_straggler_is_dropped_and_its_batches_go_to_the_others(shared, group):
    streams = [stream("s1", group), stream("s2", group)]
    phases = (
        {"epochs": 10, "streams": streams, "checkpoint": {"every_epochs": 5}},
        {"type": "prediction", "streams": streams},
    )
    result = experiment(shared, *phases, data={"holdout": 0.2})
    assert result.ok, result.record["error"]
    trained, scored = result.record["phases"]
    *others, straggler = trained["workers"].values()
    assert (counts(trained), trained["samples"], trained["counters"]["rows"]) == (460, 14380, 14380)
    assert counts(straggler) < min(map(counts, others)) / 2 and scored["accuracy"] > 0.9
    assert result.record["groups"][group]["dropped"] == trained["dropped"] >= straggler["dropped"] > 0


def test_parse_reads_raw_lines_of_any_length(shared):
    lines = [f"{'é' if n % 2 else 'no'}: {'a bb ' * (n % 3)}{'long' if n % 2 else 'x'}\r\n" for n in range(300)]
    shared.write("moods.txt", "".join(lines))
    phase, data = {"epochs": 4, "streams": [stream("s1", "words")]}, {"path": "moods.txt", "raw": True}
    assert experiment(shared, phase, data=data | {"pad": True}).record["phases"][0]["accuracy"] == 1
    assert "set experiment.data.pad" in experiment(shared, phase, data=data).record["error"]
    assert "parse gets no lines" in experiment(shared, phase).record["error"]


def test_an_exception_ends_the_run_with_the_users_own_traceback(shared):
    streams = [stream("s1", "faulty")]
    said = plan_experiment(shared, {"streams": streams}).cli("run", code=1).stderr
    assert "faulty (client c on box) failed" in said and "ValueError: the user's own mistake" in said
    assert said.count('File "tasks.py"') == said.count("File ") == 2 and "self.helper(context)" in said
    error = experiment(shared, {"name": "matrix", "streams": streams}).record["error"]
    assert 'context.pull("nothing")' in error and "there is no matrix 'nothing'" in error
    record = experiment(shared, {"name": "lazy", "streams": streams}).record
    assert record["notices"] == ["the task of faulty returned with 56 of 57 batches unread"]


def test_counters_show_live_and_a_task_that_never_returns_does_not_block_the_cluster(shared):
    class Watcher(BackgroundRun):
        counters = None

        def phases(self, phases):
            self.counters = phases[0]["counters"] if phases else None

    plan_experiment(shared, {"name": "endless", "streams": [stream("s1", "faulty")]}, stall_timeout=1)
    run = Watcher(shared.project)
    assert "nothing moved" in run.result().record["error"] and run.counters == {"began": 1}
    wait_until(lambda: shared.entities()["c"].restarts, seconds=60)
    assert experiment(shared, {"name": "lazy", "streams": [stream("s1", "faulty")]}).ok


def example(workspace, name):
    shutil.copytree(
        ROOT / "examples", workspace.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs", ".deploy")
    )
    workspace.folder /= name
    workspace.path = workspace.folder / "deploy.yaml"
    assert all(len(path.read_text().splitlines()) < 60 for path in workspace.folder.glob("*.py"))
    return workspace.save(yaml.safe_load(workspace.path.read_text()) | {"name": unique_name()}).json("up", "--run")


def test_the_logistic_regression_example_learns(workspace):
    trained, scored = example(workspace, "logistic_regression")["phases"]
    assert scored["accuracy"] == trained["validation"]["all"][-1]["accuracy"] > 0.85
    assert trained["counters"] == {"rows": 20 * 1438}


def test_the_kmeans_example_ends_where_lloyds_algorithm_stands_still(workspace, torch):
    from safetensors.torch import load_file

    record, rows = example(workspace, "kmeans"), reference.digits()[:, :-1]
    totals = load_file(workspace.folder / record["folder"] / "weights/all.safetensors")["matrices.totals"]
    centres = totals[:, :-1] / totals[:, -1:]
    distances, nearest = torch.cdist(rows, centres).min(dim=1)
    assert (torch.stack([rows[nearest == k].mean(dim=0) for k in range(10)]) - centres).abs().max() < 0.01
    assert record["phases"][1]["counters"]["inertia"] == pytest.approx(distances.square().sum().item(), rel=1e-4)
    assert record["phases"][0]["skipped"] and distances.square().sum() < 1.25e6


def test_a_tasks_requirements_go_to_the_clients_alone(workspace, monkeypatch, tmp_path, shared):
    make_wheel(tmp_path / "wheels", "lucky", code="NUMBER = 7")
    use_only(monkeypatch, tmp_path / "wheels")
    workspace.write(
        "mine.py", "import lucky\nclass Mine:\n def train(self, c): c.set_counter('n', lucky.NUMBER); list(c.reader)"
    )
    workspace.write("needs.txt", "# pinned\nlucky==1.0\n")
    spec = one_device(unique_name(), {"m": {"task": "mine:Mine"}}, requirements=["-r needs.txt"])
    spec["devices"]["hub"], spec["sources"]["s1"]["device"] = {}, "hub"
    plan_experiment(workspace.with_digits(spec), {"streams": [stream("s1", "m")]})
    assert [device for (device, _, _), reason in workspace.changes().items() if "lucky" in reason] == ["box"]
    assert workspace.json("up", "--run")["phases"][0]["counters"] == {"n": 7}
