"""Rounds as the papers mean them, against plain PyTorch."""

import copy
import random

import pytest

from orchestrator.errors import SpecError
from tests.support import reference
from tests.support.experiments import as_if_killed, counts, experiment, one_device, plan_experiment, running, stream
from tests.support.workspace import unique_name

TASKS = """
import torch

class ByEpoch:
    '''One step of its own optimizer for each pass over its rows.'''

    def train(self, context):
        optimizer = torch.optim.SGD(context.model.parameters(), lr=0.05)
        for batches in context.epochs():
            optimizer.zero_grad()
            for batch in batches:
                torch.nn.functional.cross_entropy(context.model.body(batch.features), batch.labels).backward()
            optimizer.step()
            context.advance()

class Hoarding:
    def train(self, context):
        for batch in list(context.reader):
            context.step(batch)

class Clamping:
    def train(self, context):
        for batch in context.reader:
            context.step(batch)
            for parameter in context.model.parameters():
                parameter.data.clamp_(-0.1, 0.1)
"""
LR = 0.05
MODEL = {"type": "classification", "layers": "64,12,10", "optimizer": {"type": "sgd", "lr": LR, "momentum": 0.5}}
MEMBERS = ["w0", "w1", "w2", "w3"]
# The members have 7, 2, 2 and 1 batches, and each ends in a short one.
ROWS = {"w0": (0, 200), "w1": (200, 250), "w2": (250, 301), "w3": (301, 310)}
STREAMS = [
    stream("s1", "w0", rows=[0, 200]),
    stream("s2", "w1", "w2", rows=[200, 301]),
    stream("s3", "w3", rows=[301, 310]),
]
RESUMED_ALIKE = ("epoch_losses", "samples", "groups", "batches", "loss")
MODEL_BYTES = 4 * (64 * 12 + 12 + 12 * 10 + 10)


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    models = {"mlp": MODEL} | {name: MODEL | {"task": f"tasks:{name}"} for name in ("ByEpoch", "Hoarding", "Clamping")}
    del models["ByEpoch"]["optimizer"]
    spec = one_device(unique_name(), models, dict.fromkeys([*MEMBERS, "lone"], "mlp"))
    spec["sources"]["s3"] = {"device": "box"}
    spec["groups"] = {"fed": {"strategy": "fedavg", "members": MEMBERS}}
    yield from running(tmp_path_factory, spec, {"tasks.py": TASKS})


@pytest.fixture
def shared(standing):
    before = copy.deepcopy(standing.spec)
    yield standing
    standing.save(before)


def train(shared, group, model="mlp", data=None, seed=0, **phase):
    shared.spec["groups"]["fed"] = {"strategy": "fedavg", "members": MEMBERS, **group}
    shared.spec["clients"]["c"]["workers"] |= dict.fromkeys(MEMBERS, model)
    return experiment(shared, {"streams": STREAMS, **phase}, data=data or {"shuffle": False}, seed=seed)


def batches_of(member):
    return list(reference.digits()[slice(*ROWS[member])].split(32))


def drawn(seed, number, fraction):
    return random.Random(f"{seed}/p0/fed/{number}").sample(MEMBERS, max(1, round(fraction * len(MEMBERS))))


def replay(torch, start, rounds, train_locally):
    """FedAvg as McMahan et al. give it. Each round is the members that train in it."""
    modules = {name: copy.deepcopy(start) for name in MEMBERS}
    optimizers = {name: torch.optim.SGD(modules[name].parameters(), lr=LR, momentum=0.5) for name in MEMBERS}
    for members in rounds:
        for name in members:
            modules[name].load_state_dict(start.state_dict())
            train_locally(name, modules[name], optimizers[name])
        rows = {name: ROWS[name][1] - ROWS[name][0] for name in members}
        for key, parameter in start.named_parameters():
            parameter.data = sum(modules[name].get_parameter(key).data * rows[name] for name in members) / sum(
                rows.values()
            )
    return start


def assert_replayed(torch, result, rounds, train_locally, model="mlp"):
    assert result.ok, result.error
    trained, start = reference.trained(result, model, "fed"), reference.untrained(result, model, "fed")
    assert reference.distance(start, trained) > 1e-2
    assert reference.distance(replay(torch, start, rounds, train_locally), trained) < 1e-5
    assert result.record["groups"]["fed"]["rounds"] == len(rounds)


@pytest.mark.parametrize(("fraction", "epochs", "seed"), [(1, 2, 0), (0.5, 3, 1), (0.1, None, 2)])
def test_each_round_draws_afresh_and_weighs_by_the_rows_held(shared, torch, fraction, epochs, seed):
    result = train(shared, {"fraction": fraction, "local_epochs": epochs}, rounds=7, seed=seed)
    rounds = [drawn(seed, number, fraction) for number in range(7)]
    passes = epochs or 1
    assert_replayed(
        torch, result, rounds, lambda name, *own: reference.train(own[0], batches_of(name) * passes, own[1])
    )
    phase = result.record["phases"][0]
    for name in MEMBERS:
        assert counts(phase["workers"][name]) == sum(name in each for each in rounds) * passes * len(batches_of(name))
        if name in rounds[-1]:  # Curves stand on the group's iterations, as validations do.
            assert phase["workers"][name]["curve"][-1][0] == 7 * passes * 7
    assert (phase["planned"], phase["skipped"], len(phase["epoch_losses"])) == (counts(phase), 0, 7 * passes)


def test_with_every_a_member_reads_on_where_its_last_round_stopped(shared, torch):
    left = {name: batches_of(name) * 20 for name in MEMBERS}

    def three_batches(name, module, optimizer):
        reference.train(module, [left[name].pop(0) for _ in range(3)], optimizer)

    result = train(shared, {"every": 3, "fraction": 0.75}, rounds=6)
    assert_replayed(torch, result, [drawn(0, number, 0.75) for number in range(6)], three_batches)


def test_local_epochs_divide_a_phases_epochs_into_rounds(shared, torch):
    result = train(shared, {"local_epochs": 2}, epochs=6)
    assert_replayed(
        torch, result, [MEMBERS] * 3, lambda name, *own: reference.train(own[0], batches_of(name) * 2, own[1])
    )


def test_what_a_task_does_after_a_step_is_in_the_rounds_update(shared, torch):
    def clamped(name, module, optimizer):
        for batch in batches_of(name):
            for parameter in reference.train(module, [batch], optimizer).parameters():
                parameter.data.clamp_(-0.1, 0.1)

    result = train(shared, {"fraction": 0.5}, "Clamping", rounds=5)
    assert_replayed(torch, result, [drawn(0, number, 0.5) for number in range(5)], clamped, "Clamping")


def test_a_task_that_steps_once_a_pass_with_its_own_optimizer_has_the_same_rounds(shared, torch):
    def by_epoch(name, module, _):
        for _ in range(2):
            module.zero_grad()
            sum(reference.loss(module, batch) for batch in batches_of(name)).backward()
            torch.optim.SGD(module.parameters(), lr=LR).step()

    result = train(shared, {"fraction": 0.5, "local_epochs": 2}, "ByEpoch", rounds=5)
    assert_replayed(torch, result, [drawn(0, number, 0.5) for number in range(5)], by_epoch, "ByEpoch")


def test_a_task_that_reads_all_rounds_before_it_trains_is_refused(shared):
    assert "changed no weight in any" in train(shared, {}, "Hoarding", rounds=3).error


def test_validations_say_their_round_and_bytes_and_change_nothing(shared, torch):
    data, group = {"shuffle": False, "holdout": 0.2}, {"fraction": 0.5}
    plain = train(shared, group, data=data, rounds=6)
    watched = train(shared, group, data=data, rounds=6, validation="every_round", checkpoint={"every_rounds": 4})
    curve = watched.record["phases"][0]["validation"]["fed"]
    assert [each["round"] for each in curve] == [1, 2, 3, 4, 5, 6]
    # Two members get the weights and send a difference.
    assert [each["bytes"] for each in curve] == [4 * MODEL_BYTES * number for number in range(1, 7)]
    assert watched.record["groups"] == plain.record["groups"]
    assert watched.record["groups"]["fed"]["bytes_up"] == 12 * MODEL_BYTES
    assert reference.distance(*(reference.trained(each, "mlp", "fed") for each in (plain, watched))) == 0
    assert [path.name for path in watched.folder.glob("checkpoints/p0/fed/0*")] == ["00000028.safetensors"]


@pytest.mark.parametrize(
    ("group", "length"),
    [({}, {"rounds": 50}), ({"local_epochs": 2}, {}), ({"every": 3}, {}), ({"strategy": "parameter_server"}, {})],
)
def test_max_rounds_ends_a_phase_however_its_rounds_come_about(shared, group, length):
    result = train(shared, group, end={"max_rounds": 9}, **length)
    assert result.ok and result.record["groups"]["fed"]["rounds"] == 9


@pytest.mark.parametrize(
    ("group", "phase", "words"),
    [
        ({}, {"rounds": 2, "epochs": 2}, "`epochs` already says"),
        ({"every": 2, "local_epochs": 1}, {}, "`every` already says"),
        ({"local_epochs": 2}, {"epochs": 5}, "no whole number"),
        ({"strategy": "parameter_server"}, {"rounds": 2}, "fed uses parameter_server"),
        ({"strategy": "parameter_server", "local_epochs": 1}, {}, "not parameter_server"),
        ({}, {"rounds": 2, "streams": [stream("s1", "lone")]}, "lone is in no group"),
        ({}, {"end": {"max_rounds": 2}, "streams": [stream("s1", "lone")]}, "lone trains alone"),
        ({}, {"rounds": 2, "type": "prediction"}, "for training phases"),
        ({"min_members": 5}, {}, "only 4 members"),
        ({"strategy": "ensemble", "min_members": 2}, {}, "not ensemble"),
    ],
)
def test_what_cannot_act_is_refused(workspace, group, phase, words):
    spec = one_device("refused", {"mlp": MODEL}, dict.fromkeys([*MEMBERS, "lone"], "mlp"))
    spec["groups"] = {"fed": {"strategy": "fedavg", "members": MEMBERS, **group}}
    plan_experiment(workspace.with_digits(spec), {"streams": [stream("s1", "fed")], **phase})
    with pytest.raises(SpecError, match=words):
        workspace.project().compile(workspace.folder / "out")


def test_checkpoints_do_not_grow_with_the_history_and_a_resumed_run_has_all_of_it(shared):
    triggers = {"validation": "every_round", "checkpoint": {"every_rounds": 50}}
    whole = train(shared, {"fraction": 0.5}, data={"holdout": 0.2}, rounds=300, **triggers)
    sizes = [path.stat().st_size for path in sorted(whole.folder.glob("checkpoints/p0/fed/0*"))]
    history = (whole.folder / "checkpoints/p0/fed/history.jsonl").stat().st_size
    # Only each member's curve grows, up to its 128 points.
    assert len(sizes) == 6 and max(sizes) - sizes[0] < 4 * 128 * 40 < history / 2
    resumed = shared.project().run(resume=as_if_killed(shared, whole, keeps=3))
    again = shared.project().run(resume=as_if_killed(shared, resumed, keeps=2))
    for each in (resumed, again):
        assert all(each.record["phases"][0][key] == whole.record["phases"][0][key] for key in RESUMED_ALIKE)
        assert each.phases[0].validation == whole.phases[0].validation  # but for their seconds


def test_a_team_that_resumes_at_its_end_does_not_hold_up_another(shared):
    shared.spec["groups"]["fed"] = {"strategy": "fedavg", "members": MEMBERS}
    streams = [stream("s1", "lone", rows=[0, 64]), stream("s2", "fed", rows=[100, 900])]
    whole = experiment(shared, {"streams": streams, "epochs": 4, "checkpoint": "every_epoch"}, stall_timeout=90)
    killed = as_if_killed(shared, whole, keeps=4)
    for path in sorted(killed.glob("checkpoints/p0/fed/0*"))[1:]:
        path.unlink()
    resumed = shared.project().run(resume=killed)
    assert resumed.ok and resumed.record["phases"][0]["epoch_losses"] == whole.record["phases"][0]["epoch_losses"]
