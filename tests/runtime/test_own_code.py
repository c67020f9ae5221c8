"""What the guard's draws leave out of users' modules and tasks: odd types, hooks, bad updates and private errors."""

import runpy

import numpy as np
import pytest

from tests.support import reference
from tests.support.experiments import experiment, one_device, running, stream, table
from tests.support.workspace import unique_name

CODE = """
import time, torch
from torch import nn
from torch.nn.utils import prune

class Turning(nn.Module):
    def __init__(self):
        super().__init__()
        self.turn, self.out = nn.Linear(4, 4, dtype=torch.complex64), nn.Linear(4, 3)

    def forward(self, x):
        return self.out(self.turn(x.to(torch.complex64)).abs())

class Sparse(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.EmbeddingBag(40, 3, sparse=True)

    def forward(self, x):
        return self.table((x.abs() * 4).long().clamp(max=39))

class Counting(nn.Linear):
    '''It remembers its calls outside any tensor.'''
    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x) * (1 + self.calls / 100)

def build(kind):
    if kind == "bfloat16":
        return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3)).bfloat16()
    if kind == "norms":
        return nn.Sequential(nn.BatchNorm1d(4), nn.BatchNorm1d(4, track_running_stats=False), nn.Linear(4, 3))
    return {"complex": Turning, "sparse": Sparse, "counting": lambda: Counting(4, 3)}[kind]()

class Same:
    def preprocess(self, batch):
        self.context.add_counter("rows", len(batch.labels))
        return batch

class Parses:
    def parse(self, record):
        *features, label = map(float, record.split(","))
        return features, int(label)

class Rescales:
    def preprocess(self, batch):
        return batch.features[:, 1:], batch.labels * 1000 + 5000

class Poisons:
    def train(self, context):
        for batch in context.reader:
            if context.index == 1 and context.iteration == 9:
                next(context.model.parameters()).register_hook(lambda gradient: gradient * float("nan"))
            context.step(batch)

class Prunes:
    def train(self, context):
        for batch in context.reader:
            context.step(batch)
        context.model.body.dense.weight.data[0] = 7

class Masks:
    def train(self, context):
        layer = context.model.body.dense
        for batch in context.reader:
            prune_on_schedule(layer, context.iteration)
            context.step(batch)

def prune_on_schedule(layer, iteration):
    if iteration in (2, 7):
        prune.l1_unstructured(layer, "weight", 0.25)
    if iteration in (5, 10):
        prune.remove(layer, "weight")

class StepsAndAdvances:
    def train(self, context):
        for epoch in context.epochs():
            for batch in epoch:
                time.sleep(1.1 * (context.iteration == 52))
                context.step(batch)
                context.advance()

class ByHand:
    def train(self, context):
        for batch in context.reader:
            for parameter in context.model.parameters():
                parameter.data += 0.01
            context.advance()

class Steals:
    def train(self, context):
        lanes = context.reader.lanes
        lanes._arrived[lanes._take_message(None)].popleft()
        list(context.reader)

class Quotes:
    def parse(self, record):
        return [float(record)], None
"""
KINDS = ("bfloat16", "complex", "sparse", "counting", "norms")
SHARING = {"fed": "fedavg", "ps": "parameter_server", "ring": "allreduce"}
SGD = {"type": "sgd", "lr": 0.1, "momentum": 0.5}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    small = {"type": "classification", "layers": [4, 3], "optimizer": {"lr": 0.03}}
    models = {kind: {"type": "classification", "factory": "mine:build", "args": {"kind": kind}} for kind in KINDS}
    models |= {"plain": small} | {
        name.lower(): small | {"task": f"mine:{name}"}
        for name in ("Same", "Parses", "Poisons", "Prunes", "ByHand", "Masks", "StepsAndAdvances")
    }
    models["rescales"] = {"type": "approximation", "layers": [3, 1], "optimizer": {"lr": 0.05}, "task": "mine:Rescales"}
    models |= {"steals": {"task": "mine:Steals"}, "quotes": {"task": "mine:Quotes"}}
    models["script"] = {"type": "classification", "torchscript": "norm.pt"}
    workers, groups = {name: name for name in models}, {}
    for prefix, model in (("bad", "poisons"), ("pruned", "prunes"), ("masked", "masks"), ("turned", "complex")):
        for name, strategy in SHARING.items():
            groups[f"{prefix}_{name}"] = {"strategy": strategy, "members": [f"{prefix}_{name}{n}" for n in range(2)]}
            workers |= dict.fromkeys(groups[f"{prefix}_{name}"]["members"], model)
    groups["prox"] = {"strategy": "fedavg", "members": ["prox0", "prox1"], "proximal": 1}
    workers |= {"prox0": "byhand", "prox1": "byhand"}
    generator, folder = np.random.default_rng(0), tmp_path_factory.mktemp("own")
    labels = generator.integers(0, 3, 801)
    features = generator.normal(size=(801, 4)) + np.eye(3, 4)[labels] * 3
    (folder / "secrets.txt").write_text("a secret cell\n" * 40)
    torch.jit.script(torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 3))).save(folder / "norm.pt")
    spec = one_device(unique_name(), models, workers, groups=groups, network="trusted")
    spec["sources"]["own"] = {"device": "box", "file": str(folder / "secrets.txt")}
    (folder / "line.csv").write_text(table(features, features[:, 1] * 2))
    spec["sources"] |= {
        "lines": {"device": "box", "file": str(folder / "line.csv")},
        "cast": {"device": "box", "policy": "casting"},
    }
    files = {
        "mine.py": CODE,
        "norm.pt": (folder / "norm.pt").read_bytes(),
        "blobs.csv": table(features, labels),
        "uneven.csv": table(features * [1, 1, 1, 50_000], labels),
        "line.csv": table(features, features[:, 1] * 2),
    }
    yield from running(tmp_path_factory, spec, files)


def train(shared, worker, data=None, scores=False, **phase):
    phases = [{"streams": [stream("s1", worker)]} | phase]
    phases += [{"type": "prediction", "streams": [stream("s1", worker)]}] if scores else []
    return experiment(shared, *phases, data={"path": "blobs.csv", "shuffle": False} | (data or {}))


def tensors(result, name):
    from safetensors.torch import load_file

    assert result.ok, result.error
    return load_file(result.folder / f"weights/{name}.safetensors")


def plain_loop(shared, torch, kind, seed, batch_size, make_optimizer):
    from tests.guard.plain_trainer import seed_with

    build = runpy.run_path(str(shared.folder / "mine.py"))["build"]
    seed_with(seed)
    module = build(kind)
    optimizer = make_optimizer(module.parameters())
    for batch in reference.rows_of(shared.folder / "blobs.csv").split(batch_size):
        optimizer.zero_grad()
        features = batch[:, :-1].bfloat16() if kind == "bfloat16" else batch[:, :-1]
        torch.nn.functional.cross_entropy(module(features), batch[:, -1].long()).backward()
        optimizer.step()
    return {f"body.net.{name}": value for name, value in module.state_dict().items()}


@pytest.mark.parametrize(
    ("kind", "optimizer"), [("bfloat16", "adam"), ("complex", "adam"), ("sparse", "sgd"), ("counting", "sgd")]
)
def test_a_module_of_any_type_ends_as_under_torch_optim_however_often_it_is_validated(shared, torch, kind, optimizer):
    settings = {"type": "adam", "lr": 0.01} if optimizer == "adam" else SGD
    checks = {
        "validation": {"every_iterations": 3},
        "validation_data": "blobs.csv",
        "checkpoint": {"every_iterations": 4},
    }
    result = train(shared, kind, scores=True, optimizer=settings, **checks)
    makers = {"adam": lambda x: torch.optim.Adam(x, lr=0.01), "sgd": lambda x: torch.optim.SGD(x, lr=0.1, momentum=0.5)}
    expected = plain_loop(shared, torch, kind, f"0/{kind}", 32, makers[optimizer])
    torch.testing.assert_close(tensors(result, kind), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("group", ["turned_ps", "turned_ring"])
def test_complex_parameters_travel_within_a_group(shared, torch, group):
    expected = plain_loop(
        shared, torch, "complex", f"0/{group}", 64, lambda x: torch.optim.SGD(x, lr=0.1, momentum=0.5)
    )
    torch.testing.assert_close(tensors(train(shared, group, optimizer=SGD), group), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("worker", ["norms", "script"])
def test_a_batch_of_one_row_does_not_kill_a_batch_norm(shared, worker):
    result = train(shared, worker, scores=True, epochs=2, optimizer=SGD)
    tracked = tensors(result, worker)["body.net.0.num_batches_tracked"]
    assert (tracked, result.record["phases"][0]["samples"]) == (2 * 25, 2 * 801)
    assert result.record["phases"][1]["accuracy"] > 0.9


@pytest.mark.parametrize("name", SHARING)
def test_what_a_task_does_after_its_last_step_is_saved(shared, name):
    weight = tensors(train(shared, f"pruned_{name}"), f"pruned_{name}")["body.dense.weight"]
    assert weight[0].tolist() == pytest.approx([7] * 4, abs=1e-5) and weight[1:].abs().max() < 3


@pytest.mark.parametrize("name", ["masks", *(f"masked_{each}" for each in SHARING)])
def test_a_parameter_that_pruning_renames_keeps_its_optimizer_state_and_is_saved(shared, torch, name):
    # With every batch cast to both members, a group's steps are those of one worker.
    result = experiment(
        shared, {"streams": [stream("cast", name)], "optimizer": SGD}, data={"path": "blobs.csv", "shuffle": False}
    )
    assert result.ok, result.error
    module, schedule = (
        reference.untrained(result, "masks", name),
        runpy.run_path(str(shared.folder / "mine.py"))["prune_on_schedule"],
    )
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1, momentum=0.5)
    for iteration, batch in enumerate(reference.rows_of(shared.folder / "blobs.csv").split(32)):
        schedule(module.body.dense, iteration)
        reference.train(module, [batch], optimizer)
    torch.testing.assert_close(tensors(result, name), dict(module.state_dict()), rtol=0, atol=1e-5)


def test_an_automatic_checkpoint_fires_no_trigger_a_second_time(shared):
    result = train(shared, "stepsandadvances", epochs=3, validation_data="blobs.csv")
    assert [each["epoch"] for each in result.record["phases"][0]["validation"]["stepsandadvances"]][:3] == [1, 2, 3]


def test_a_hook_is_measured_on_whole_blocks_of_rows_that_stay_on_their_device(shared, torch):
    def offset(stop):
        result = experiment(shared, {"streams": [stream("lines", "rescales", rows=[0, stop])]}, data={"path": None})
        return tensors(result, "rescales")["body.scale.offset"]

    assert torch.equal(offset(200), offset(201)) and not torch.equal(offset(200), offset(210))


def test_a_hook_that_changes_nothing_leaves_the_scaling_and_the_counters_as_they_were(shared, torch):
    plain, hooked, parsed = (
        train(shared, worker, {"path": "uneven.csv", "holdout": 0.2, "raw": worker == "parses"}, scores=True, epochs=3)
        for worker in ("plain", "same", "parses")
    )
    for key in ("body.scale.offset", "body.scale.spread"):
        assert torch.equal(tensors(hooked, "same")[key], tensors(plain, "plain")[key])
        torch.testing.assert_close(tensors(parsed, "parses")[key], tensors(plain, "plain")[key])
    assert min(each.record["phases"][1]["accuracy"] for each in (hooked, parsed)) > 0.9
    assert hooked.record["phases"][0]["counters"] == {"rows": 3 * 641}


def test_statistics_are_of_the_features_and_labels_that_the_hook_returns(shared, torch):
    result = train(shared, "rescales", {"path": "line.csv"}, scores=True, epochs=8, loss="normalized_se")
    saved, rows = tensors(result, "rescales"), reference.rows_of(shared.folder / "line.csv")
    torch.testing.assert_close(saved["body.scale.offset"], rows[:, 1:4].mean(dim=0))
    torch.testing.assert_close(saved["head.unscale.offset"], rows[:, 4:].mean(dim=0) * 1000 + 5000)
    assert result.record["phases"][1]["r2"] > 0.999


@pytest.mark.parametrize("name", SHARING)
def test_an_update_that_is_not_finite_names_its_sender_and_reaches_nobody(shared, name):
    result = train(shared, f"bad_{name}", epochs=2)
    assert f"bad_{name}1 (client c on box) failed" in result.error and "is not finite" in result.error
    assert f"bad_{name}0" not in result.error


def test_settings_that_a_tasks_own_updates_would_ignore_are_refused(shared):
    assert "so `proximal` cannot act" in train(shared, "prox").error
    assert "so `clip_norm` of byhand cannot act" in train(shared, "byhand", optimizer={"clip_norm": 1}).error
    assert "reported no loss" in train(shared, "byhand", epochs=2, end={"loss_below": 1}).error


def test_a_batch_that_never_arrives_is_counted_as_lost_and_fails_the_run(shared):
    result = train(shared, "steals")
    assert "s1 counts 26 batches for steals, which counts 25" in result.error
    assert result.record["phases"][0]["batches"] == {"sent": 26, "done": 25, "lost": 1}


def test_an_error_about_rows_that_stay_on_their_device_does_not_quote_them(shared):
    result = experiment(shared, {"streams": [stream("own", "quotes")]}, data={"path": None, "raw": True})
    assert "float(record)" in result.error and "ValueError. Its text may quote a row" in result.error
    said = [result.error, *(line.text for line in shared.project().logs(lines=500))]
    assert "secret cell" not in "".join(said)
    assert "a secret cell" in (shared.slot("box") / "entities/c/quotes.error.txt").read_text()
