"""Compressed updates and weights, against plain PyTorch."""

import copy
import random
from collections import Counter

import pytest

from testbed.ring import BackgroundRun
from tests.support import reference
from tests.support.experiments import as_if_killed, experiment, one_device, plan_experiment, running, stream
from tests.support.workspace import unique_name

CODE = """
import hashlib, os, pathlib, signal, time
import torch
from torch import nn


def awkward():
    frozen, norm = nn.Linear(24, 24).requires_grad_(False), nn.BatchNorm1d(24, eps=0.1)
    return nn.Sequential(nn.Linear(64, 24), norm, nn.Tanh(), frozen, nn.LazyLinear(24), nn.Tanh(), nn.Linear(24, 10))


class Witness:
    '''Each member notes the weights that it starts a round from. If `die` is there, w1 dies in its third.'''

    rounds = 0

    def start_round(self, context):
        folder, self.rounds = pathlib.Path(os.environ["WITNESS"]), self.rounds + 1
        if context.name == "w1" and self.rounds == 3 and (folder / "die").exists():
            (folder / "die").unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        while context.name == "w0" and self.rounds == 6 and (folder / "hold").exists():
            time.sleep(0.01)
        context.model.eval()(torch.zeros(1, 64))  # This makes the lazy layer.
        made = context.model.train().state_dict().values()
        with (folder / f"{context.name}.seen").open("a") as file:
            print(hashlib.sha256(b"".join(x.numpy().tobytes() for x in made)).hexdigest(), file=file)


class Unfreezing:
    def train(self, context):
        for batch in context.reader:
            context.model.body.net[3].requires_grad_(context.iteration >= 4)
            context.step(batch)


class Pruning:
    def train(self, context):
        for batch in context.reader:
            context.step(batch)
        context.model.body.net[0].weight.data[:, :32] = 0
"""
LR, TOP = 0.05, {"top_k": 0.05}
DENSE = {"type": "classification", "layers": "64,12,10", "optimizer": {"type": "sgd", "lr": LR}}
AWKWARD = {
    "type": "classification",
    "factory": "own:awkward",
    "optimizer": {"type": "sgd", "lr": 0.01, "momentum": 0.5},
}
NUMBERS = 64 * 12 + 12 + 12 * 10 + 10
MEMBERS = ["w0", "w1", "w2"]
ROWS = {"w0": (0, 200), "w1": (200, 250), "w2": (250, 259)}
STREAMS = [stream(f"s{n + 1}", name, rows=list(ROWS[name])) for n, name in enumerate(MEMBERS)]
FEDAVG, SERVERS = {"strategy": "fedavg"}, {"strategy": "parameter_server"}


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    witness = tmp_path_factory.mktemp("witness")
    spec = one_device(unique_name(), {"m": DENSE, "own": AWKWARD}, dict.fromkeys(MEMBERS, "m") | {"idle": "own"})
    spec["sources"]["s3"] = {"device": "box"}
    spec |= {"groups": {"fed": FEDAVG | {"members": MEMBERS}}, "env": {"WITNESS": str(witness)}}
    for workspace in running(tmp_path_factory, spec, {"own.py": CODE}):
        workspace.witness = witness
        yield workspace


def train(standing, group, model=DENSE, **phase):
    standing.spec["groups"]["fed"] = {"members": MEMBERS, **group}
    standing.spec["models"]["m"] = model
    result = experiment(standing, {"streams": STREAMS, **phase}, data={"shuffle": False})
    assert result.ok, result.error
    return result


def weights_of(result):
    from safetensors.torch import load_file

    return load_file(result.folder / "weights/fed.safetensors")


def vector_of(module):
    import torch

    return torch.nn.utils.parameters_to_vector(module.parameters()).detach()


def drawn(number, fraction):
    return sorted(random.Random(f"0/p0/fed/{number}").sample(MEMBERS, max(1, round(fraction * len(MEMBERS)))))


def plain_fedavg(torch, result, compression, rounds, fraction):
    from tests.support.plain_compression import PlainGroup

    group = PlainGroup(reference.untrained(result, "m", "fed"), compression)
    for number in range(rounds):
        updates = {}
        for name in drawn(number, fraction):
            own, rows = copy.deepcopy(group.module), reference.digits()[slice(*ROWS[name])]
            reference.train(own, rows.split(32), torch.optim.SGD(own.parameters(), lr=LR))
            updates[name] = group.known() - vector_of(own), len(rows)
        group.step(updates, torch.optim.SGD([group.exact], lr=1))
    return group.known()


@pytest.mark.parametrize(("compression", "rounds", "fraction"), [(TOP, 12, 1), (TOP, 12, 0.34), ("int8", 3, 0.67)])
def test_fedavg_keeps_what_it_leaves_out_for_later_in_both_directions(standing, torch, compression, rounds, fraction):
    result = train(standing, FEDAVG | {"compression": compression, "fraction": fraction}, rounds=rounds)
    ours = vector_of(reference.trained(result, "m", "fed"))
    errors = [(ours - plain_fedavg(torch, result, each, rounds, fraction)).abs() for each in (compression, "none")]
    # A number that lies between two of int8's levels may go either way, by the last bit of a sum.
    assert errors[0].quantile(0.97 if compression == "int8" else 1) < 1e-6 < 1e-5 < errors[1].median()


@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_under_top_k_parameter_servers_let_the_wait_stand_for_momentum(standing, torch, optimizer, shards):
    from tests.support.plain_compression import PlainGroup

    settings = {"sgd": {"lr": 0.01, "momentum": 0.8}, "adam": {"lr": 0.01, "eps": 1e-3}}[optimizer]
    model = DENSE | {"optimizer": {"type": optimizer, **settings}}
    streams = [stream("s1", *MEMBERS, rows=[0, 288])]
    result = train(standing, SERVERS | {"compression": TOP, "shards": shards}, model, epochs=3, streams=streams)
    group = PlainGroup(reference.untrained(result, "m", "fed"), TOP, shards)
    if optimizer == "sgd":
        plain = torch.optim.SGD([group.exact], lr=0.01 * (1 - 0.04) / (1 - 0.8), momentum=0.04)
    else:
        plain = torch.optim.Adam([group.exact], lr=0.01, eps=1e-3, betas=(0.045, 0.999))
    for rows in reference.digits()[:288].split(96) * 3:
        updates = {}
        for name, batch in zip(MEMBERS, rows.split(32), strict=True):
            gradients = torch.autograd.grad(reference.loss(group.module, batch), list(group.module.parameters()))
            updates[name] = torch.cat([each.flatten() for each in gradients]), 32
        group.step(updates, plain)
    assert (vector_of(reference.trained(result, "m", "fed")) - group.known()).abs().max() < 1e-5


@pytest.mark.parametrize(
    ("compression", "size"),
    [("float16", 8 + 4 + 2 * NUMBERS), ("int8", 8 + 4 * 4 + NUMBERS + 2), (TOP, 8 + 8 * 46), ("none", 4 * NUMBERS)],
)
def test_bytes_are_those_of_the_differences_that_each_member_lacked(standing, compression, size):
    result = train(standing, FEDAVG | {"compression": compression, "fraction": 0.34}, rounds=14)
    whole, latest, down = 4 * NUMBERS, {}, 0
    for number, members in enumerate([*(drawn(number, 0.34) for number in range(14)), MEMBERS]):
        for name in members:
            down += min(whole, size * (number - latest[name])) if name in latest else whole
            latest[name] = number
    totals = result.record["groups"]["fed"]
    assert (totals["bytes_up"], totals["bytes_down"]) == (14 * size, down)


def take_witnessed(standing):
    """The hashes of the weights that each member has started its rounds from."""
    seen = {file.stem: file.read_text().split() for file in standing.witness.glob("*.seen")}
    for file in standing.witness.iterdir():
        file.unlink()
    return seen


@pytest.mark.parametrize("compression", ["int8", TOP])
def test_a_member_that_sat_rounds_out_has_exactly_the_groups_weights(standing, compression):
    group = FEDAVG | {"compression": compression, "fraction": 0.5}
    train(standing, group, AWKWARD | {"task": "own:Witness"}, rounds=12)
    holders = Counter(each for seen in take_witnessed(standing).values() for each in seen)
    assert list(holders.values()) == [2] * 12


def test_so_has_one_that_died_and_came_back(standing):
    standing.spec["groups"]["fed"] = FEDAVG | {"members": MEMBERS, "compression": TOP, "min_members": 2}
    standing.spec["models"]["m"] = AWKWARD | {"task": "own:Witness"}
    plan_experiment(standing, {"streams": STREAMS, "rounds": 10, "checkpoint": "every_round"})
    for name in ("die", "hold"):
        (standing.witness / name).touch()
    run = BackgroundRun(standing.project)
    run.warning_about("joins fed at its next round")
    (standing.witness / "hold").unlink()
    assert run.result().record["phases"][0]["groups"]["fed"]["missed"]["w1"][0][0] == 3
    seen = take_witnessed(standing)
    assert seen["w1"][-3:] == seen["w0"][-3:] and set(seen["w1"]) < set(seen["w0"])


@pytest.mark.parametrize(
    ("group", "model", "phase"),
    [
        (FEDAVG | {"fraction": 0.5, "server_optimizer": "adam", "compression": TOP}, DENSE, {"rounds": 9}),
        (FEDAVG | {"aggregate": "median", "compression": "int8"}, AWKWARD, {"rounds": 9}),
        (FEDAVG | {"every": 2, "compression": TOP}, AWKWARD | {"task": "own:Unfreezing"}, {"epochs": 4}),
        (SERVERS | {"shards": 2, "compression": TOP}, AWKWARD, {"epochs": 3}),
        (SERVERS | {"compression": "float16"}, DENSE, {"epochs": 3}),
    ],
)
def test_checks_change_no_bit_and_a_checkpoint_keeps_what_was_left_out(standing, torch, group, model, phase):
    checks = {"checkpoint": "every_epoch", "validation": {"every_iterations": 3}, "validation_rows": [300, 350]}
    checked = train(standing, group, model, **checks, **phase)
    resumed = standing.project().run(resume=as_if_killed(standing, checked))
    assert resumed.ok, resumed.error
    for other in (resumed, train(standing, group, model, **phase)):
        torch.testing.assert_close(weights_of(other), weights_of(checked), atol=0, rtol=0)
        assert other.record["groups"] == checked.record["groups"]


def test_what_a_task_does_after_the_last_round_arrives_whole(standing):
    result = train(standing, FEDAVG | {"compression": TOP}, AWKWARD | {"task": "own:Pruning"}, rounds=4)
    weight = weights_of(result)["body.net.0.weight"]
    assert weight[:, :32].abs().max() < 1e-7 and weight[:, 32:].abs().min() > 0


@pytest.mark.parametrize("sync", ["ssp", "async"])
def test_members_that_are_out_of_step_learn_from_differences_too(standing, sync):
    group = SERVERS | {"sync": sync, "shards": 2, "compression": TOP}
    result = train(standing, group, DENSE | {"optimizer": {"lr": 0.01}}, epochs=6, streams=[stream("s1", *MEMBERS)])
    assert reference.accuracy(reference.trained(result, "m", "fed"), reference.digits()) > 0.85
    totals = result.record["groups"]["fed"]
    assert totals["bytes_down"] < 4 * totals["bytes_up"] < 0.5 * 4 * NUMBERS * result.phases[0].batches.done
