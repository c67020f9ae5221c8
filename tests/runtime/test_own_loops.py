"""Tasks with a `train` of their own: how `end` ends it, and what acts on and is kept of their own optimizers."""

import runpy

import pytest

from tests.support import reference
from tests.support.experiments import experiment, one_device, running, stream, table
from tests.support.workspace import unique_name

CODE = """
import itertools, os, torch
from torch import nn

def averaging(module, batches, step):
    average = {name: x.clone() for name, x in module.state_dict().items()}
    for batch in batches:
        step(batch)
        for name, x in module.state_dict().items():
            average[name].lerp_(x, 0.1)
    module.load_state_dict(average)

def loss_of(module, batch):
    return nn.functional.cross_entropy(module.body(batch[0]), batch[1])

class Loops:
    def train(self, context):
        getattr(self, context.phase)(context)

    def averages(self, context):
        averaging(context.model, context.reader, context.step)

    def averages_by_epoch(self, context):
        averaging(context.model, itertools.chain.from_iterable(context.epochs()), context.step)

    def spoils(self, context):
        for batch in context.reader:
            context.step(batch)
        context.model.body.dense.weight.data.zero_()

    def prunes(self, context):
        for batch in context.reader:
            context.step(batch)
        marker = context.config["marker"]
        if not os.path.exists(marker):
            open(marker, "w").close()
            raise ValueError("interrupted")
        context.model.body.dense.weight.data[0] = 7

    def descend(self, context, batch):
        context.model.zero_grad()
        loss_of(context.model, batch).backward()
        for parameter in context.model.parameters():
            parameter.data -= 0.1 * parameter.grad

    def calls_next(self, context):
        batches = iter(context.reader)
        while True:
            self.descend(context, next(batches))
            context.advance()

    def slices(self, context):
        while True:
            [batch] = itertools.islice(context.reader, 1)
            self.descend(context, batch)
            context.advance()

    def caches(self, context):
        for batch in itertools.cycle(list(context.reader)):
            self.descend(context, batch)
            context.advance()

    def looks_ahead(self, context):
        for batch, _ in itertools.pairwise(itertools.chain(context.reader, [None])):
            self.descend(context, batch)
            context.advance()

    def overruns(self, context):
        batches = iter(context.reader)
        for batch in itertools.cycle(list(itertools.islice(batches, 20))):
            self.descend(context, batch)
            context.advance()

    def by_epoch(self, context):
        for epoch in context.epochs():
            for batch in epoch:
                self.descend(context, batch)
            context.advance()

    def never_advances(self, context):
        for batch in context.reader:
            self.descend(context, batch)

    def scales(self, context):
        optimizer, scaler = torch.optim.SGD(context.model.parameters(), lr=0.1), torch.amp.GradScaler("cpu")
        for batch in context.reader:
            optimizer.zero_grad()
            scaler.scale(loss_of(context.model, batch)).backward()
            scaler.step(optimizer)
            scaler.update()
            context.advance()

    def assigns(self, context):
        parameters = list(context.model.parameters())
        optimizer = torch.optim.SGD(parameters, lr=0.1)
        for batch in context.reader:
            for parameter, gradient in zip(parameters, torch.autograd.grad(loss_of(context.model, batch), parameters)):
                parameter.grad = gradient
            optimizer.step()
            context.advance()

    def adam(self, context):
        context.set_counter("began_at", context.iteration)
        optimizer, marker = torch.optim.Adam(context.model.parameters(), lr=0.01), context.config["marker"]
        for batch in context.reader:
            if context.iteration == 13 and not os.path.exists(marker):
                open(marker, "w").close()
                raise ValueError("interrupted")
            optimizer.zero_grad()
            loss_of(context.model, batch).backward()
            optimizer.step()
            context.advance()

class Swaps:
    def train(self, context):
        context.model.body.net[1] = nn.ReLU()
        for batch in context.reader:
            context.step(batch)

def build():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))

class Noted(nn.Linear):
    def __init__(self):
        super().__init__(4, 3)

    def get_extra_state(self):
        return {"version": 1}
"""
SHARING = {"fed": {"strategy": "fedavg"}, "ps": {"strategy": "parameter_server"}, "ring": {"strategy": "allreduce"}}
SHARING["ssp"] = {"strategy": "parameter_server", "sync": "ssp"}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    marker = tmp_path_factory.mktemp("marker") / "interrupted"
    loops = {"type": "classification", "layers": [4, 3], "task": "mine:Loops", "config": {"marker": str(marker)}}
    loops["optimizer"] = {"type": "sgd", "lr": 0.1}
    models = {"loops": loops, "penalised": loops | {"l2": 0.05}}
    models["swaps"] = {"type": "classification", "factory": "mine:build", "task": "mine:Swaps"}
    models["noted"] = {"type": "classification", "factory": "mine:Noted"}
    workers = {name: name for name in models}
    groups = {name: group | {"members": [f"{name}0", f"{name}1"]} for name, group in SHARING.items()}
    workers |= {member: "loops" for group in groups.values() for member in group["members"]}
    spec = one_device(unique_name(), models, workers, groups=groups, network="trusted")
    spec["sources"] |= {"cast": {"device": "box", "policy": "casting"}, "s2": {"device": "box"}}
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(3, (801,), generator=generator)
    features = torch.randn(801, 4, generator=generator) + torch.eye(3, 4)[labels] * 3
    for workspace in running(tmp_path_factory, spec, {"mine.py": CODE, "blobs.csv": table(features, labels)}):
        workspace.marker = marker
        yield workspace


def train(shared, method, name, **phase):
    # With every batch cast to both members, a group's steps are those of one worker.
    phase = {"name": method, "streams": [stream("cast", name)]} | phase
    return experiment(shared, phase, data={"path": "blobs.csv", "shuffle": False})


def weights(result, name):
    from safetensors.torch import load_file

    assert result.ok, result.error
    return load_file(result.folder / f"weights/{name}.safetensors")


def batches(shared):
    return reference.rows_of(shared.folder / "blobs.csv").split(32)


def plain(shared, result, name, steps, make_optimizer):
    module = reference.untrained(result, "loops", name)
    reference.train(module, batches(shared)[:steps], make_optimizer(module.parameters()))
    return dict(module.state_dict())


@pytest.mark.parametrize("method", ["averages", "averages_by_epoch"])
@pytest.mark.parametrize("name", ["loops", "fed", "ps", "ring"])
def test_end_ends_the_tasks_loop_and_its_code_after_that_still_runs(shared, torch, name, method):
    result = train(shared, method, name, epochs=2, end={"max_iterations": 20})
    module = reference.untrained(result, "loops", name)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    averaging = runpy.run_path(str(shared.folder / "mine.py"))["averaging"]
    averaging(module, batches(shared)[:20], lambda batch: reference.train(module, [batch], optimizer))
    torch.testing.assert_close(weights(result, name), dict(module.state_dict()), rtol=0, atol=1e-5)
    assert result.record["notices"] == []


@pytest.mark.parametrize("name", SHARING)
def test_code_after_the_loop_runs_on_members_that_the_end_finds_sitting_out(shared, name):
    streams = [stream("s1", f"{name}0", rows=[0, 790]), stream("s2", f"{name}1", rows=[790, 793])]
    result = train(shared, "spoils", name, streams=streams, epochs=3, end={"max_iterations": 30})
    assert weights(result, name)["body.dense.weight"].abs().max() < (1 if name == "ssp" else 1e-6)


@pytest.mark.parametrize("method", ["calls_next", "slices", "caches", "looks_ahead", "overruns"])
@pytest.mark.parametrize("name", ["loops", "fed"])
def test_a_task_without_a_plain_loop_ends_with_the_weights_that_it_had_at_the_end(shared, torch, name, method):
    result = train(shared, method, name, end={"max_iterations": 10})
    expected = plain(shared, result, name, 10, lambda each: torch.optim.SGD(each, lr=0.1))
    torch.testing.assert_close(weights(result, name), expected, rtol=0, atol=1e-5)


def test_weights_from_after_the_loop_are_validated_and_kept_only_if_they_are_the_best(shared):
    settings = {"epochs": 2, "streams": [stream("s1", "loops", rows=[0, 600])], "validation_rows": [600, 801]}
    spoiled = train(shared, "spoils", "loops", **settings)
    *_, before, after = spoiled.record["phases"][0]["validation"]["loops"]
    assert before["accuracy"] > 0.9 > 0.5 > after["accuracy"]
    kept = train(shared, "spoils", "loops", end={"no_improvement": 5}, **settings)
    assert weights(kept, "loops")["body.dense.weight"].any()
    assert "from before what its task changed after the loop" in kept.record["notices"][-1]


@pytest.mark.parametrize("name", ["loops", "fed", "ring"])
def test_a_resume_from_the_end_runs_the_code_after_the_loop(shared, torch, name):
    shared.marker.unlink(missing_ok=True)
    failed = train(shared, "prunes", name, end={"max_iterations": 10}, checkpoint={"every_iterations": 10})
    assert "interrupted" in failed.error
    result = shared.project().run(resume=True)
    expected = plain(shared, result, name, 10, lambda each: torch.optim.SGD(each, lr=0.1))
    expected["body.dense.weight"][0] = 7
    torch.testing.assert_close(weights(result, name), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", ["loops", "fed"])
def test_a_checkpoint_keeps_the_state_of_a_tasks_own_optimizer(shared, torch, name):
    shared.marker.unlink(missing_ok=True)
    failed = train(shared, "adam", name, checkpoint={"every_iterations": 10})
    assert "interrupted" in failed.error
    result = shared.project().run(resume=True)
    expected = plain(shared, result, name, 26, lambda each: torch.optim.Adam(each, lr=0.01))
    assert result.record["phases"][0]["counters"]["began_at"] == 10
    torch.testing.assert_close(weights(result, name), expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("method", ["scales", "assigns"])
def test_a_penalty_acts_however_the_task_gets_its_gradients(shared, torch, method):
    result = train(shared, method, "penalised")
    expected = plain(shared, result, "penalised", 26, lambda each: torch.optim.SGD(each, lr=0.1, weight_decay=0.1))
    torch.testing.assert_close(weights(result, "penalised"), expected, rtol=0, atol=1e-5)


def test_by_default_a_federation_that_advances_by_epoch_averages_after_each(shared):
    assert train(shared, "by_epoch", "fed", epochs=4).record["groups"]["fed"]["rounds"] == 4


def test_settings_that_need_iterations_are_refused_if_the_task_ends_none(shared):
    assert "so `end` could not act" in train(shared, "never_advances", "loops", end={"max_iterations": 3}).error
    assert "so `every` could not act" in train(shared, "never_advances", "fed").error
    assert train(shared, "never_advances", "loops").ok


def test_weights_are_not_scored_with_other_layers_than_they_were_trained_with(shared):
    phases = [{"type": kind, "streams": [stream("s1", "swaps")]} for kind in ("training", "prediction")]
    error = experiment(shared, *phases, data={"path": "blobs.csv"}).error
    assert "the task trained with a ReLU as body.net.1, where the model has Tanh" in error


def test_state_that_no_weights_file_could_hold_is_refused_before_training(shared):
    assert "_extra_state of the model noted is a dict" in train(shared, "p", "noted").error
