"""Buffered asynchronous averaging. A task makes the members take turns, so that plain PyTorch can replay them."""

import copy
import math

import psutil
import pytest

from orchestrator.errors import SpecError
from testbed.processes import worker_process
from testbed.ring import BackgroundRun
from tests.support import reference
from tests.support.experiments import experiment, one_device, plan_experiment, running, stream
from tests.support.workspace import unique_name

# A member starts a local round only when its name is next in the order, and the one before has been answered.
TASK = """
import os, pathlib, time

class InOrder:
    def train(self, context):
        folder, order = pathlib.Path(context.config["folder"]), context.config["order"]
        places = [place for place, name in enumerate(order) if name == context.name]
        previous = None
        for batches in context.epochs():
            if previous is not None:
                (folder / str(previous)).touch()
            previous = places.pop(0) if places else None
            awaited = folder / str(len(order) - 1 if previous is None else previous - 1)
            while previous != 0 and not awaited.exists():
                time.sleep(0.005)
            for batch in batches:
                context.step(batch)
        (folder / str(previous)).touch()

class SlowFirst:
    def preprocess(self, batch):
        time.sleep(0.05 if self.context.name == "w0" else 0)
        return batch
"""
NORMED = """
from torch import nn

def make():
    return nn.Sequential(nn.Linear(64, 32), nn.BatchNorm1d(32, momentum=0.9), nn.ReLU(), nn.Linear(32, 10))
"""
LR = 0.05
MEMBERS = ["w0", "w1", "w2"]
ROWS = {"w0": [0, 200], "w1": [200, 250], "w2": [250, 330]}
MODEL = {"type": "classification", "layers": "64,12,10", "optimizer": {"type": "sgd", "lr": LR}}


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    normed = {"type": "classification", "factory": "normed:make", "task": "tasks:SlowFirst"}
    spec = one_device(
        unique_name(), {"m": MODEL | {"task": "tasks:InOrder"}, "normed": normed}, dict.fromkeys(MEMBERS, "m")
    )
    spec["sources"]["s3"] = {"device": "box"}
    spec["groups"] = {"fed": {"strategy": "fedbuff", "members": MEMBERS}}
    yield from running(tmp_path_factory, spec, {"tasks.py": TASK, "normed.py": NORMED})


@pytest.fixture
def shared(standing):
    before = copy.deepcopy(standing.spec)
    yield standing
    standing.save(before)


def replay(torch, server, order, size):
    """Algorithms 1 and 2 of the paper, with updates weighted by rows and damped by the root of their staleness."""
    held, version, buffer = {name: (copy.deepcopy(server), 0) for name in MEMBERS}, 0, []
    for name in order:
        start, based_on = held[name]
        own, rows = copy.deepcopy(start), reference.digits()[slice(*ROWS[name])]
        reference.train(own, rows.split(32), torch.optim.SGD(own.parameters(), lr=LR))
        change = [new.data - old.data for new, old in zip(own.parameters(), start.parameters(), strict=True)]
        buffer.append((len(rows), 1 / math.sqrt(1 + version - based_on), change))
        if len(buffer) == size:
            for place, parameter in enumerate(server.parameters()):
                step = sum(count * damping * each[place] for count, damping, each in buffer)
                parameter.data += step / sum(count for count, _, _ in buffer)
            version, buffer = version + 1, []
        held[name] = copy.deepcopy(server), version
    return server


@pytest.mark.parametrize("size", [1, 2, 4])
def test_the_weights_are_those_of_the_papers_algorithm(shared, torch, tmp_path, size):
    order = ["w1", "w2", "w1", "w1", "w0", "w2", "w1", "w0"]
    shared.spec["groups"]["fed"]["buffer"] = size
    shared.spec["models"]["m"]["config"] = {"folder": str(tmp_path), "order": order}
    streams = [stream(f"s{n + 1}", name, rows=ROWS[name]) for n, name in enumerate(MEMBERS)]
    result = experiment(
        shared, {"rounds": len(order) // size, "streams": streams}, data={"shuffle": False}, stall_timeout=90
    )
    assert result.ok, result.error
    start, trained = reference.untrained(result, "m", "fed"), reference.trained(result, "m", "fed")
    assert reference.distance(start, trained) > 1e-2
    assert reference.distance(replay(torch, start, order, size), trained) < 1e-5
    assert result.record["groups"]["fed"]["rounds"] == len(order) // size


@pytest.mark.parametrize("group", [{"buffer": 1}, {"buffer": 2, "fraction": 0.6, "min_members": 2}], ids=str)
def test_it_learns_without_waiting_for_a_slow_member_and_keeps_variances_positive(shared, torch, group):
    from safetensors.torch import load_file

    shared.spec["clients"]["c"]["workers"] = dict.fromkeys(MEMBERS, "normed")
    shared.spec["groups"]["fed"] |= group
    phase = {"rounds": 40, "streams": [stream("s1", "fed")], "validation": {"every_rounds": 20}}
    result = experiment(shared, phase, data={"holdout": 0.2})
    assert result.ok, result.error
    record = result.record["phases"][0]
    assert [each["round"] for each in record["validation"]["fed"]] == [20, 40]
    assert record["validation"]["fed"][-1]["accuracy"] > 0.75 and record["accuracy"] > 0.75
    assert record["workers"]["w0"]["batches"]["done"] < record["workers"]["w1"]["batches"]["done"]
    assert load_file(result.folder / "weights/fed.safetensors")["body.net.1.running_var"].min() > 0


def test_it_is_refused_without_rounds_and_its_key_elsewhere(shared):
    with pytest.raises(SpecError, match="give the phase `rounds`"):
        experiment(shared, {"epochs": 2, "streams": [stream("s1", "fed")]})
    shared.spec["groups"]["fed"] |= {"strategy": "fedavg", "buffer": 2}
    with pytest.raises(SpecError, match="this is for fedbuff, not fedavg"):
        experiment(shared, {"rounds": 2, "streams": [stream("s1", "fed")]})


def test_a_member_that_takes_no_bytes_does_not_block_the_server_of_a_large_model(shared):
    large = MODEL | {"layers": "64,1200,1200,10"}  # Three of its updates are more than a server takes at once.
    shared.spec["models"]["large"] = large
    shared.spec["clients"]["c"]["workers"] = dict.fromkeys(MEMBERS, "large")
    shared.spec["groups"]["fed"] |= {"buffer": 1, "every": 1}
    plan_experiment(shared, {"rounds": 60, "streams": [stream("s1", "fed")]}, patience=120)
    run = BackgroundRun(shared.project).reach("p0", 1)
    frozen = worker_process(psutil.Process(shared.pids()["c"]), "w1")
    frozen.suspend()
    try:
        run.reach("p0", 60)
    finally:
        frozen.resume()
    assert run.result().ok and run.result().record["groups"]["fed"]["rounds"] == 60
