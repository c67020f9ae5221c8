"""Classes of `torch.optim`, parameter groups and the user's own loss, wherever a strategy takes its steps."""

import copy
import runpy

import pytest

from orchestrator.errors import SpecError
from tests.support import reference
from tests.support.experiments import as_if_killed, experiment, one_device, running, stream
from tests.support.workspace import unique_name

LOSSES = """
import torch

def focal(outputs, targets, gamma):
    losses = torch.nn.functional.cross_entropy(outputs, targets, reduction="none")
    return ((1 - (-losses).exp()) ** gamma * losses).mean()

def unreduced(outputs, targets):
    return torch.nn.functional.cross_entropy(outputs, targets, reduction="none")

def errors(outputs, targets):
    return (outputs.argmax(1) != targets).float().mean()

class Learnt(torch.nn.Linear):
    pass
"""
MODEL = {"type": "classification", "layers": [64, {"size": 12, "function": "tanh"}, 10]}
FOCAL = {"type": "losses:focal", "args": {"gamma": 2}}
BIASES = {"params": "*.bias", "lr": 0.03, "weight_decay": 0}
RMSPROP = {"type": "RMSprop", "lr": 0.003, "eps": 1e-2, "weight_decay": 0.1, "param_groups": [BIASES]}
MEMBERS = ["w0", "w1"]


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    spec = one_device(unique_name(), {"m": MODEL | {"loss": FOCAL}}, dict.fromkeys(MEMBERS, "m"), network="trusted")
    yield from running(tmp_path_factory, spec, {"losses.py": LOSSES})


def run(standing, group, model, **phase):
    standing.spec["groups"] = {"g": {"members": MEMBERS, **group}}
    standing.spec["models"]["m"] = MODEL | {"loss": FOCAL} | model
    return experiment(standing, {"streams": [stream("s1", *MEMBERS, rows=[0, 256])], **phase}, data={"shuffle": False})


def focal_of(standing):
    focal = runpy.run_path(str(standing.folder / "losses.py"))["focal"]
    return lambda module, batch: focal(module.body(batch[:, :-1]), batch[:, -1].long(), gamma=2)


def plain_rmsprop(torch, module):
    weights, biases = list(module.parameters())[::2], list(module.parameters())[1::2]
    groups = [{"params": weights}, {"params": biases, "lr": 0.03, "weight_decay": 0}]
    return torch.optim.RMSprop(groups, lr=0.003, eps=1e-2, weight_decay=0.1)


@pytest.mark.parametrize(
    ("group", "rows_in_step"),
    [
        ({"strategy": "parameter_server"}, 64),
        ({"strategy": "parameter_server", "shards": 3}, 64),
        ({"strategy": "allreduce"}, 64),
        ({"strategy": "pipeline"}, 32),
    ],
)
def test_groups_follow_the_schedule_in_proportion_and_resume_with_the_same_bits(standing, torch, group, rows_in_step):
    model = {"optimizer": RMSPROP | {"schedule": "linear"}}
    result = run(standing, group, model, epochs=3, checkpoint="every_epoch")
    assert result.ok, result.error
    plain, batches = reference.untrained(result, "m", "g"), reference.digits()[:256].split(rows_in_step) * 3
    optimizer = plain_rmsprop(torch, plain)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / len(batches))
    for batch in batches:
        reference.train(plain, [batch], optimizer, focal_of(standing))
        scheduler.step()
    trained = reference.trained(result, "m", "g")
    assert (
        reference.distance(plain, trained)
        < 1e-5
        < 1e-2
        < reference.distance(reference.untrained(result, "m", "g"), trained)
    )
    resumed = standing.project().run(resume=as_if_killed(standing, result, keeps=1))
    assert reference.distance(reference.trained(resumed, "m", "g"), trained) == 0


def test_a_servers_optimizer_sees_each_parameter_in_its_shape(standing, torch):
    group = {"strategy": "fedavg", "server_optimizer": "adafactor"}
    result = run(standing, group, {"optimizer": RMSPROP}, rounds=3)
    assert result.ok, result.error
    plain = reference.untrained(result, "m", "g")
    outer, members = torch.optim.Adafactor(plain.parameters()), [copy.deepcopy(plain) for _ in MEMBERS]
    optimizers = [plain_rmsprop(torch, member) for member in members]
    for _ in range(3):
        for member, optimizer, rows in zip(members, optimizers, reference.digits()[:256].split(128), strict=True):
            member.load_state_dict(plain.state_dict())
            reference.train(member, rows.split(32), optimizer, focal_of(standing))
        for own, first, second in zip(*(each.parameters() for each in (plain, *members)), strict=True):
            own.grad = (own - (first + second) / 2).detach()
        outer.step()
    assert reference.distance(plain, reference.trained(result, "m", "g")) < 1e-5


def test_shards_are_refused_an_optimizer_that_needs_shapes(standing):
    with pytest.raises(SpecError, match="adafactor needs whole tensors"):
        run(standing, {"strategy": "parameter_server", "shards": 2}, {"optimizer": "adafactor"})


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({"optimizer": {"param_groups": [{"params": "head.*"}]}}, "matches no parameter. Name some of dense1.weight"),
        ({"optimizer": {"param_groups": [{"params": "*"}, BIASES]}}, "only parameters of earlier groups"),
        ({"optimizer": "muon"}, "torch.optim.Muon refuses dense1.bias"),
        ({"loss": "losses:unreduced"}, "gives the shape (32,)"),
        ({"loss": "losses:errors"}, "has no gradient"),
        ({"loss": "losses:absent"}, "losses:absent is not there"),
        ({"loss": {"type": "losses:Learnt", "args": {"in_features": 2, "out_features": 2}}}, "has parameters"),
    ],
)
def test_a_mistake_that_only_a_worker_can_see_is_named(standing, model, words):
    error = run(standing, {"strategy": "fedavg"}, model).error
    assert words in error and "Traceback" not in error
