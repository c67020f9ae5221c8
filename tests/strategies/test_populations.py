"""Participants on a few workers, against the same members one to a worker and against plain PyTorch."""

import copy

import pytest

from orchestrator.errors import SpecError, UsageError
from testbed import partitions
from tests.support import reference
from tests.support.events import run_with_warnings
from tests.support.experiments import as_if_killed, counts, plan_experiment, running, stream
from tests.support.workspace import DIGITS, unique_name

CODE = """
import os, pathlib, signal
import torch
from torch import nn

passes = 0


class Trap(nn.Module):
    '''The first worker to come to as many passes as the file `trap` says is killed.'''

    def forward(self, x):
        global passes
        trap = pathlib.Path(os.environ["TRAP"])
        try:
            due = int(trap.read_text())
            passes += self.training
            if passes >= due:
                trap.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        except FileNotFoundError:
            passes = 0
        return x / 16


class Warming(nn.Module):
    '''It remembers in an attribute, and in a buffer that is not among the weights.'''

    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("level", torch.zeros(()), persistent=False)

    def forward(self, x):
        if self.training:
            self.calls += 1
            self.level.lerp_(x.detach().mean(), 0.5)
        return (x - self.level) * min(1, (1 + self.calls) / 6)


def noisy(width=12):
    norm = nn.BatchNorm1d(width, eps=0.1)
    return nn.Sequential(Trap(), nn.Linear(64, width), norm, nn.Tanh(), nn.Dropout(0.3), nn.Linear(width, 10))


def warming():
    return nn.Sequential(Trap(), nn.Linear(64, 12), Warming(), nn.Tanh(), nn.Linear(12, 10))


def lazy():
    return nn.Sequential(Trap(), nn.LazyLinear(12), nn.Dropout(0.3), nn.Tanh(), nn.Linear(12, 10))


class Hooks:
    '''It remembers in itself and in context.state, draws at random, and treats one participant differently.'''

    def __init__(self):
        self.seen = 0

    def preprocess(self, batch):
        context, (features, labels) = self.context, batch
        if not context.is_training:
            return batch
        self.seen += 1
        context.state["mean"] = 0.5 * context.state.get("mean", 0) + 0.5 * features.mean()
        features = features - context.state["mean"] + torch.randn_like(features) / self.seen
        return features * context.count / 6, (9 - labels if context.index == 2 else labels)


class OwnLoop:
    '''Its variables and gradients outlast rounds, and it changes the weights after its loop.'''

    def train(self, context):
        optimizer = torch.optim.Adam(context.model.parameters(), lr=0.01, eps=1e-3)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        for number, batch in enumerate(context.reader):
            loss = nn.functional.cross_entropy(context.model.body(batch.features), batch.labels)
            loss.backward()
            context.report_loss(loss, len(batch.labels))
            if number % 2:
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
                context.advance()
        context.add_counter("finished")
        context.set_counter("first", context.index + 7)
        for parameter in context.model.parameters():
            parameter.data.mul_(1 - context.index / 50)


class Resumable:
    def train(self, context):
        optimizer = torch.optim.SGD(context.model.parameters(), lr=0.05, momentum=0.9)
        for batches in context.epochs():
            for batch in batches:
                context.model.body.net[1].requires_grad_(context.iteration >= 3)
                context.state["rows"] = context.state.get("rows", torch.zeros(())) + len(batch.labels)
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(context.model.body(batch.features), batch.labels)
                (loss / context.state["rows"].sqrt()).backward()
                optimizer.step()
                context.report_loss(loss, len(batch.labels))
                context.advance()


class Wrong:
    def train(self, context):
        mistake = context.config["mistake"]
        if mistake == "barrier":
            context.barrier()
        if mistake == "hook":
            context.model.register_forward_hook(lambda *arguments: None)
        if mistake == "layer":
            context.model.body.net[3] = nn.ReLU()
        for batch in context.reader:
            context.step(batch)
            if mistake == "return":
                return
            if mistake == "division":
                1 / (context.index - 4)
"""
SIZES = [23, 1, 9, 1, 17, 6]  # In batches of 4, two end in one row, and two have only one.
WORKERS = [f"w{number}" for number in range(len(SIZES))]
SGD = {"type": "sgd", "lr": 0.05}
DENSE = {"type": "classification", "layers": "64,12,10", "optimizer": SGD}
NOISY = {"type": "classification", "factory": "own:noisy", "optimizer": SGD}
ADAM = {"type": "adam", "lr": 0.01, "eps": 1e-3}
HALF = {"fraction": 0.5}
SEED, ROUNDS = 3, 8


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    """w0 reads the source's piece itself, and w1 gets its rows from the source."""
    trap = tmp_path_factory.mktemp("trap") / "trap"
    spec = {
        "name": unique_name(),
        "env": {"TRAP": str(trap)},
        "devices": {"near": {}, "far": {}},
        "sources": {"s": {"device": "near"}},
        "clients": {
            "c0": {"device": "near", "workers": dict.fromkeys(WORKERS[::2], "m") | {"idle": "own"}},
            "c1": {"device": "far", "workers": dict.fromkeys(WORKERS[1::2], "m")},
        },
        "models": {"m": NOISY, "own": NOISY},  # The second keeps the code deployed, whatever the first becomes.
        "groups": {"fed": {"strategy": "fedavg", "members": WORKERS}},
    }
    lines = (DIGITS / "digits.csv").read_text().splitlines()
    sites = [f"site{number}" for number, size in enumerate(SIZES) for _ in range(size)]
    header = ",".join(["site", *(f"x{column}" for column in range(64)), "label"])
    files = {"own.py": CODE, "sites.csv": "\n".join([header, *map(",".join, zip(sites, lines, strict=False))])}
    files["valid.csv"] = "\n".join([header, *(f"site0,{line}" for line in lines[100:150])])
    for workspace in running(tmp_path_factory, spec, files):
        workspace.trap = trap
        yield workspace


@pytest.fixture
def shared(standing):
    before = copy.deepcopy(standing.spec)
    yield standing
    standing.trap.unlink(missing_ok=True)
    standing.save(before)


def plan(shared, workers, model, group, **phase):
    """Without a number of `workers`, each participant is a member."""
    own = {"members": WORKERS[:workers], "participants": len(SIZES)} if workers else {"members": WORKERS}
    shared.spec["groups"]["fed"] = {"strategy": "fedavg", **own, **group}
    shared.spec["models"]["m"] = model
    phase = {"rounds": ROUNDS, "split": {"by": "site"}, "streams": [stream("s", "fed")], **phase}
    return plan_experiment(shared, phase, data={"path": "sites.csv"}, seed=SEED, batch_size=4)


def train(shared, workers, model, group, **phase):
    result = plan(shared, workers, model, group, **phase).project().run()
    assert result.ok, result.error
    return result


def weights_of(result):
    from safetensors.torch import load_file

    return load_file(result.folder / "weights/fed.safetensors")


def draws_of(result):
    header, *lines = (result.folder / "draws/p0/fed.csv").read_text().splitlines()
    assert header == "round,participant"
    return lines


def assert_close(torch, first, second):
    """A count of batches is a rounded mean, which may go either way at a half."""
    kept = [{name: x for name, x in each.items() if x.is_floating_point()} for each in (first, second)]
    torch.testing.assert_close(*kept, atol=2e-5, rtol=1e-4)


def assert_alike(torch, result, other):
    assert_close(torch, weights_of(result), weights_of(other))
    ours, theirs = result.record["phases"][0], other.record["phases"][0]
    for key in ("epoch_losses", "samples", "accuracy", "counters", "planned", "skipped"):
        assert ours.get(key) == (theirs.get(key) and pytest.approx(theirs[key], rel=1e-4)), key
    assert counts(ours) == counts(theirs)
    for key in ("rounds", "bytes_up", "bytes_down"):
        assert ours["groups"]["fed"][key] == theirs["groups"]["fed"][key], key
    for key in ("loss", "round", "bytes"):
        curves = [[each[key] for each in phase.get("validation", {}).get("fed", ())] for phase in (ours, theirs)]
        assert curves[0] == pytest.approx(curves[1], rel=1e-4), key


def assert_same_bits(torch, result, other):
    assert result.ok, result.error
    torch.testing.assert_close(weights_of(result), weights_of(other), atol=0, rtol=0)
    for key in ("epoch_losses", "samples", "groups", "batches"):
        assert result.record["phases"][0][key] == other.record["phases"][0][key], key
    assert draws_of(result) == draws_of(other)


def replayed(result, make_optimizer, group, **options):
    from tests.support.plain_federation import PlainFederation

    shares = [reference.digits()[rows] for rows in partitions.shares(result.folder, "p0", "fed")]
    assert list(map(len, shares)) == SIZES
    start = reference.untrained(result, "m", "fed")
    return PlainFederation(start, shares, make_optimizer, group, SEED, batch_size=4).run(ROUNDS, **options)


@pytest.fixture
def own_code(shared, monkeypatch):
    """For a replay of a model that the factory makes."""
    monkeypatch.syspath_prepend(shared.folder)
    monkeypatch.setenv("TRAP", str(shared.trap))


def test_any_number_of_workers_gives_the_weights_of_plain_pytorch_and_the_record_of_members(shared, torch):
    validates = {"validation": {"every_rounds": 3}, "validation_data": "valid.csv"}
    members = train(shared, None, DENSE, HALF, **validates)
    plain = replayed(members, lambda own: torch.optim.SGD(own, lr=0.05), HALF)
    assert reference.distance(plain.module, reference.untrained(members, "m", "fed")) > 1e-2
    losses = [sum(loss * rows for loss, rows in each) / sum(rows for _, rows in each) for each in plain.losses]
    for workers in (1, 2, 3):
        result = train(shared, workers, DENSE, HALF, **validates)
        assert_close(torch, weights_of(result), plain.module.state_dict())
        assert_alike(torch, result, members)
        assert result.record["phases"][0]["epoch_losses"] == pytest.approx(losses, rel=1e-4)
        assert counts(result.record["phases"][0]) == sum(map(len, plain.losses))
        curves = [each["curve"] for each in result.record["phases"][0]["workers"].values()]
        assert any(curves) and all(len(dict(curve)) == len(curve) for curve in curves)
        assert draws_of(result) == [f"{number + 1},{each}" for number, own in enumerate(plain.draws) for each in own]


@pytest.mark.parametrize(
    "group",
    [
        HALF | {"local_epochs": 2, "proximal": 0.5},
        {"every": 4, "fraction": 0.7, "server_optimizer": {"type": "sgd", "lr": 0.8, "momentum": 0.5}},
    ],
)
def test_each_has_its_own_optimizer_and_dropout_on_the_groups_schedule(shared, torch, own_code, group):
    model = NOISY | {"optimizer": ADAM | {"schedule": "linear"}}
    members = train(shared, None, model, group)
    plain = replayed(members, lambda own: torch.optim.Adam(own, 0.01, eps=1e-3), group, decay=lambda done: 1 - done)
    for workers in (1, 3):
        result = train(shared, workers, model, group)
        assert_close(torch, weights_of(result), plain.module.state_dict())
        assert_alike(torch, result, members)


@pytest.mark.parametrize(
    ("model", "group", "phase"),
    [
        (NOISY | {"factory": "own:warming"}, HALF, {}),
        (NOISY | {"factory": "own:lazy"}, HALF, {}),
        (NOISY | {"task": "own:Hooks"}, HALF, {}),
        (DENSE | {"task": "own:Hooks"}, HALF, {}),
        (NOISY | {"task": "own:OwnLoop"}, {"fraction": 0.34, "every": 3, "proximal": 0.1}, {"rounds": 5}),
        (NOISY | {"task": "own:Resumable"}, HALF | {"every": 4}, {"end": {"max_rounds": 6}}),
        (DENSE, HALF | {"compression": {"top_k": 0.1}}, {}),
        (NOISY, HALF | {"compression": {"top_k": 0.1}, "aggregate": "median"}, {}),
    ],
    ids=[
        "attributes",
        "lazy layer",
        "hooks",
        "hooks that are measured",
        "own loop",
        "own loop that is ended",
        "residuals",
        "residuals that are not summed",
    ],
)
def test_what_the_users_code_remembers_is_each_participants_own(shared, torch, model, group, phase):
    members = train(shared, None, model, group, **phase)
    for workers in (1, 2):
        assert_alike(torch, train(shared, workers, model, group, **phase), members)


@pytest.mark.parametrize(
    "model",
    [DENSE, NOISY | {"factory": "own:warming", "optimizer": ADAM}, NOISY | {"task": "own:Resumable"}],
    ids=["no state", "optimizer and module", "task"],
)
def test_a_resumed_run_has_the_same_bits(shared, torch, model):
    whole = train(shared, 2, model, HALF | {"every": 4}, checkpoint={"every_rounds": 2})
    resumed = shared.project().run(resume=as_if_killed(shared, whole, keeps=1))
    again = shared.project().run(resume=as_if_killed(shared, resumed, keeps=3))
    assert_same_bits(torch, resumed, whole)
    assert_same_bits(torch, again, whole)


def test_a_checkpoint_has_what_compression_left_out_for_each(shared, torch):
    whole = train(shared, 2, DENSE, HALF | {"compression": {"top_k": 0.1}}, checkpoint={"every_rounds": 2})
    assert_same_bits(torch, shared.project().run(resume=as_if_killed(shared, whole, keeps=2)), whole)


def test_a_run_can_be_resumed_on_more_workers_and_on_fewer(shared, torch):
    arguments, saves = (NOISY | {"optimizer": ADAM}, HALF), {"checkpoint": {"every_rounds": 2}}
    whole = latest = train(shared, 2, *arguments, **saves)
    for workers, keeps in ((3, 1), (1, 3)):
        latest = plan(shared, workers, *arguments, **saves).project().run(resume=as_if_killed(shared, latest, keeps))
        assert latest.ok, latest.error
        assert_alike(torch, latest, whole)


def test_a_killed_worker_takes_its_group_back_to_a_checkpoint(shared, torch):
    """The checkpoint is an automatic one, and the participants' state is too large to leave its device."""
    wide = NOISY | {"optimizer": ADAM, "args": {"width": 500}}
    whole = train(shared, 2, wide, HALF)
    shared.trap.write_text("20")
    result, warnings = run_with_warnings(shared)
    assert len(warnings) == 1 and "from its last checkpoint" in warnings[0]
    assert_same_bits(torch, result, whole)

    shared.trap.write_text("20")
    shared.spec["experiment"]["retries"] = 0
    assert not shared.save().project().run().ok
    with pytest.raises(UsageError, match="on the devices of w0"):
        plan(shared, 3, wide, HALF).project().run(resume=True)
    assert_same_bits(torch, plan(shared, 2, wide, HALF).project().run(resume=True), whole)


def test_under_min_members_the_others_take_over_and_nothing_is_missed(shared, torch):
    group = {"min_members": 1}
    whole = train(shared, 3, NOISY, group)
    shared.trap.write_text("20")
    result = train(shared, 3, NOISY, group)
    assert not shared.trap.exists() and result.record["phases"][0]["attempts"] == 1
    assert_close(torch, weights_of(result), weights_of(whole))
    assert draws_of(result) == draws_of(whole)
    for key in ("rounds", "bytes_up", "bytes_down"):
        assert result.record["groups"]["fed"][key] == whole.record["groups"]["fed"][key]


def test_under_min_members_a_task_stays_with_its_worker(shared):
    shared.trap.write_text("20")
    result = train(shared, 3, NOISY | {"task": "own:Hooks"}, {"min_members": 1})
    draws = draws_of(result)
    missing = {f"{number + 1},{each}" for number in range(ROUNDS) for each in range(len(SIZES))}.difference(draws)
    [(member, stretches)] = result.record["phases"][0]["groups"]["fed"]["missed"].items()
    rounds = [number for first, last in stretches for number in range(first, last + 1)]
    assert missing == {f"{number},{each}" for number in rounds for each in range(WORKERS.index(member), len(SIZES), 3)}


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("barrier", "context.barrier needs all tasks at once"),
        ("hook", "left a hook on the model"),
        ("layer", "replaced body.net.3 in the model"),
        ("return", "`train` has returned"),
        ("division", "ZeroDivisionError"),
    ],
)
def test_a_task_that_cannot_take_turns_is_stopped_with_the_reason(shared, mistake, words):
    model = NOISY | {"task": "own:Wrong", "config": {"mistake": mistake}}
    result = plan(shared, 2, model, {}).project().run()
    assert not result.ok and words in result.error and "participant " in result.error


@pytest.mark.parametrize(
    ("group", "second", "words"),
    [({"stragglers": True}, DENSE, "none of them is slow"), ({}, DENSE | {"optimizer": ADAM}, "the same settings")],
)
def test_what_would_depend_on_the_worker_is_refused(workspace, group, second, words):
    spec = {
        "name": "refused",
        "devices": {"box": {}},
        "sources": {"s": {"device": "box"}},
        "clients": {"c": {"device": "box", "workers": {"w0": "first", "w1": "second"}}},
        "models": {"first": DENSE, "second": second},
        "groups": {"fed": {"strategy": "fedavg", "members": ["w0", "w1"], "participants": 5, **group}},
    }
    plan_experiment(workspace.with_digits(spec), {"rounds": 2, "streams": [stream("s", "fed")]})
    with pytest.raises(SpecError, match=words):
        workspace.project().compile(workspace.folder / "out")
