"""Personal tensors and each participant's own scores, against plain PyTorch."""

import copy
import csv
import random
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

from orchestrator import write_report
from orchestrator.errors import SpecError
from testbed.partitions import shares
from testbed.ring import BackgroundRun
from tests.support import reference
from tests.support.experiments import as_if_killed, one_device, plan_experiment, running, stream
from tests.support.personalised import BATCH, Personalised
from tests.support.workspace import DIGITS, unique_name

OWN_CODE = """
from collections import OrderedDict
import os, pathlib, time
import torch
from torch import nn

def net():
    first = nn.Linear(64, 12, bias=False)
    return nn.Sequential(OrderedDict(first=first, norm=nn.BatchNorm1d(12), act=nn.Tanh(), head=nn.Linear(12, 10)))

def tied():
    one, other = nn.Linear(10, 10), nn.Linear(10, 10)
    other.weight = one.weight
    return nn.Sequential(OrderedDict(first=nn.Linear(64, 10), one=one, other=other))

class ByEpoch:
    def train(self, context):
        speeds = {each: torch.zeros_like(each) for each in context.model.parameters()}
        for batches in context.epochs():
            for batch in batches:
                context.model.zero_grad()
                nn.functional.cross_entropy(context.model.body(batch.features), batch.labels).backward()
                for each, speed in speeds.items():
                    each.data -= 0.02 * speed.mul_(0.5).add_(each.grad)
            context.advance()

class Tuning:
    '''It halves its head after the last round, and answers with a class that it keeps in its state.'''

    def train(self, context):
        context.state["favourite"] = torch.tensor(context.index)
        for batch in context.reader:
            context.step(batch)
        context.model.body.net.head.weight.data *= 0.5

    def predict(self, batch):
        return self.context.state["favourite"].repeat(len(batch.features))

class Dying:
    def preprocess(self, batch):
        context, folder = self.context, pathlib.Path(os.environ["MARKS"])
        if context.name == "w1" and context.iteration == 7 and not (folder / "died").exists():
            (folder / "died").touch()
            os._exit(1)
        while context.name == "w0" and context.iteration == 35 and (folder / "hold").exists():
            time.sleep(0.01)
        return batch.features, batch.labels

class Growing:
    def train(self, context):
        context.model.body.net.head.gain = nn.Parameter(torch.ones(1))
        for batch in context.reader:
            context.step(batch)
"""
LR, MOMENTUM = 0.02, 0.5
SGD = {"type": "sgd", "lr": LR, "momentum": MOMENTUM}
NORMED = {"type": "classification", "factory": "mine:net", "weights": "normed.safetensors"}
MODELS = {
    "normed": NORMED | {"optimizer": SGD},
    "by_epoch": NORMED | {"task": "mine:ByEpoch"},
    "dying": NORMED | {"optimizer": SGD, "task": "mine:Dying"},
    "tuning": NORMED | {"optimizer": SGD, "task": "mine:Tuning"},
    "tied": {"type": "classification", "factory": "mine:tied"},
    "growing": NORMED | {"task": "mine:Growing"},
    "layers": {
        "type": "nn",
        "loss": "cross_entropy",
        "layers": [64, 12, 10],
        "optimizer": SGD,
        "weights": "layers.safetensors",
    },
}
MEMBERS = ["w0", "w1", "w2"]
ROWS = [range(0, 200), range(200, 270), range(270, 305)]
STREAMS = [stream(f"s{n + 1}", name, rows=[ROWS[n].start, ROWS[n].stop]) for n, name in enumerate(MEMBERS)]
COMMON = [1000, 1210]
PREDICTION = {"type": "prediction", "data": "common.csv", "streams": [stream("s1", "fed")]}
PREFIXES = {"layers": "body."}


def plain(torch, model):
    """As it starts."""
    from collections import OrderedDict

    torch.manual_seed(5)
    if model == "layers":
        layers = OrderedDict(dense1=torch.nn.Linear(64, 12), act=torch.nn.ReLU(), dense2=torch.nn.Linear(12, 10))
        return torch.nn.Sequential(layers)
    names = {}
    exec(OWN_CODE, names)
    return names["net"]()


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    from safetensors.torch import save

    spec = one_device(unique_name(), MODELS, dict.fromkeys(MEMBERS, "normed"))
    spec["sources"]["s3"] = {"device": "box"}
    spec["groups"] = {"fed": {"strategy": "fedavg", "members": MEMBERS}}
    spec["env"] = {"MARKS": str(tmp_path_factory.mktemp("marks"))}
    files = {
        "mine.py": OWN_CODE,
        "common.csv": "".join((DIGITS / "digits.csv").read_text().splitlines(keepends=True)[slice(*COMMON)]),
        "normed.safetensors": save(plain(torch, "normed").state_dict()),
        "layers.safetensors": save({f"body.{name}": x for name, x in plain(torch, "layers").state_dict().items()}),
    }
    yield from running(tmp_path_factory, spec, files)


@pytest.fixture
def shared(standing):
    before = copy.deepcopy(standing.spec)
    yield standing
    standing.save(before)


def plan(shared, model, group, *phases):
    shared.spec["groups"]["fed"] = {"strategy": "fedavg", "members": MEMBERS, **group}
    shared.spec["clients"]["c"]["workers"] = dict.fromkeys(MEMBERS, model)
    return plan_experiment(shared, *phases, data={"shuffle": False})


def run(shared, model, group, *phases):
    return plan(shared, model, group, *phases).project().run()


def replay(torch, model, layer, rows=ROWS):
    def optimizer(parameters):
        return torch.optim.SGD(parameters, lr=LR, momentum=MOMENTUM)

    return Personalised(plain(torch, model), rows, lambda name: name.startswith(f"{layer}."), optimizer)


def drawn(number, count, among):
    return sorted(random.Random(f"0/p0/fed/{number}").sample(range(among), count))


def assert_saved(torch, result, model, expected, numbers=None):
    """Returns the bytes of the shared tensors."""
    from safetensors.torch import load_file

    assert result.ok, result.error
    prefix, weights = PREFIXES.get(model, "body.net."), result.folder / "weights/fed.safetensors"
    assert set(load_file(weights)) == {prefix + name for name in expected.shared}
    load = runpy.run_path(str(result.folder / f"models/{model}.py"))["load"]
    numbers = list(range(len(expected.models))) if numbers is None else numbers
    assert load_file(result.folder / "personal/fed.safetensors")["participants"].tolist() == numbers
    for number in numbers:
        saved = {name.removeprefix(prefix): x for name, x in load(weights, number).state_dict().items()}
        torch.testing.assert_close(saved, dict(expected.model(number).state_dict()), rtol=1e-4, atol=2e-5)
    with pytest.raises(ValueError, match="each participant has its own"):
        load(weights)
    return sum(each.nbytes for each in expected.shared.values())


def assert_predicted(result, expected):
    lines = result.predictions()
    assert lines["participant"].tolist() == [n // BATCH % len(expected.models) for n in range(COMMON[1] - COMMON[0])]
    in_turn = expected.scores_in_turn(reference.digits()[slice(*COMMON)])
    assert (result.phases[-1].loss, result.phases[-1].accuracy) == pytest.approx(in_turn, abs=1e-4)
    assert result.phases[-1].personal == ["fed"]


def assert_own_scores(result, expected, held):
    with (result.folder / "participants/p0/fed.csv").open() as file:
        lines = list(csv.DictReader(file))
    numbers = [number for number, rows in enumerate(held) if rows]
    sizes, digits = [len(held[number]) for number in numbers], reference.digits()
    scores = np.array([expected.scores(number, digits[held[number]]) for number in numbers])
    assert [(int(each["participant"]), int(each["samples"])) for each in lines] == list(
        zip(numbers, sizes, strict=True)
    )
    assert np.allclose([[float(each["loss"]), float(each["accuracy"])] for each in lines], scores, atol=1e-4)
    own = result.record["phases"][0]["groups"]["fed"]["own_rows"]
    assert (own["participants"], own["samples"]) == (len(numbers), sum(sizes))
    for name, values in zip(("loss", "accuracy"), scores.T, strict=True):
        figures = [len(values), values.mean(), np.average(values, weights=sizes), values.std()]
        figures += list(np.quantile(values, [0, 0.1, 0.25, 0.5, 0.75, 0.9, 1]))
        assert list(own["scores"][name].values()) == pytest.approx(figures, abs=1e-4)
    return lines


def test_fedbn_keeps_each_members_norm_through_phases_validations_and_predictions(shared, torch):
    first = {"rounds": 4, "streams": STREAMS, "validation": "every_round", "validation_rows": COMMON}
    group = {"personal": ["*.norm.*"], "fraction": 0.6}
    result = run(shared, "normed", group, first, {"rounds": 1, "streams": STREAMS}, PREDICTION)
    expected = replay(torch, "normed", "norm")
    for number, validation in enumerate(result.phases[0].validation["fed"]):
        expected.round(drawn(number, 2, 3))
        in_turn = expected.scores_in_turn(reference.digits()[slice(*COMMON)])
        assert (validation.loss, validation.accuracy) == pytest.approx(in_turn, abs=1e-4)
    expected.new_phase()
    expected.round(sorted(random.Random("0/p1/fed/0").sample(range(3), 2)))
    size = assert_saved(torch, result, "normed", expected)
    assert_predicted(result, expected)
    group = result.phases[0].groups["fed"]
    assert (group.bytes_up, group.bytes_down) == (4 * 2 * size, (4 * 2 + 3) * size)
    assert group.personal == sorted(f"body.net.norm.{name}" for name in expected.models[0].norm.state_dict())


def test_fedper_on_generated_layers_leaves_the_head_out_of_the_proximal_term(shared, torch):
    group = {"personal": ["dense2.*"], "proximal": 0.5, "server_optimizer": {"type": "sgd", "lr": 1}}
    result = run(shared, "layers", group, {"rounds": 3, "streams": STREAMS}, PREDICTION)
    expected = replay(torch, "layers", "dense2")
    for _ in range(3):
        expected.round(proximal=0.5)
    assert assert_saved(torch, result, "layers", expected) * 3 * 3 == result.phases[0].groups["fed"].bytes_up
    assert_predicted(result, expected)


@pytest.mark.parametrize(("model", "every"), [("by_epoch", 1), ("normed", 7)])
def test_a_phase_with_epochs_keeps_them_too(shared, torch, model, every):
    result = run(shared, model, {"personal": ["norm.*"], "every": every}, {"epochs": 3, "streams": STREAMS}, PREDICTION)
    expected = replay(torch, model, "norm")
    for _ in range(3):
        expected.round()
    assert_saved(torch, result, model, expected)
    assert_predicted(result, expected)


@pytest.mark.parametrize("population", [{}, {"participants": 7, "fraction": 0.4}], ids=["members", "population"])
def test_the_best_weights_come_with_their_own_tensors_and_scores_also_after_a_resume(shared, torch, population):
    phase = {"rounds": 40, "streams": [stream("s1", "fed")], "split": {"dirichlet": 0.2}, "participant_holdout": 0.2}
    phase |= {"end": {"no_improvement": 3}, "validation": "every_round", "checkpoint": "every_round"}
    result = run(shared, "layers", {"personal": ["dense2.*"], **population}, phase | {"validation_data": "common.csv"})
    assert result.ok, result.error
    trained, held = result.phases[0], shares(result.folder, "p0", "fed", held_out=True)
    expected, best = (
        replay(torch, "layers", "dense2", shares(result.folder, "p0", "fed")),
        trained.kept_validation("fed"),
    )
    assert best.round == trained.groups["fed"].rounds - 3
    rounds = [drawn(number, 3, len(held)) for number in range(best.round)]
    for each in rounds:
        expected.round(each)
    assert_saved(torch, result, "layers", expected, sorted({number for each in rounds for number in each}))
    assert_own_scores(result, expected, held)
    assert best.own_rows == trained.groups["fed"].own_rows
    assert best.loss == pytest.approx(expected.scores_in_turn(reference.digits()[slice(*COMMON)])[0], abs=1e-4)

    for keeps in (1, best.round + 1):
        killed = as_if_killed(shared, result, keeps)
        resumed = shared.project().run(resume=killed)
        shutil.rmtree(killed)
        assert resumed.phases[0].validation == trained.validation and resumed.phases[0].groups == trained.groups
        for name in ("weights/fed.safetensors", "personal/fed.safetensors", "participants/p0/fed.csv"):
            assert (resumed.folder / name).read_bytes() == (result.folder / name).read_bytes(), name


@pytest.mark.parametrize("population", [{}, {"participants": 8}], ids=["members", "population"])
def test_own_rows_are_scored_without_personal_tensors_too(shared, torch, population):
    phase = {"rounds": 2, "streams": [stream("s1", "fed")], "split": {"dirichlet": 0.3}, "participant_holdout": 0.3}
    result = run(shared, "layers", population, phase)
    assert result.ok, result.error
    expected = replay(torch, "layers", "none", shares(result.folder, "p0", "fed"))
    expected.round()
    expected.round()
    lines = assert_own_scores(result, expected, shares(result.folder, "p0", "fed", held_out=True))
    assert [each.get("worker") for each in lines] == ([None] * 8 if population else MEMBERS)
    assert not (result.folder / "personal").exists()
    median = result.phases[0].groups["fed"].own_rows.scores["accuracy"].median
    assert f"{median:.1%}" in write_report([result]).read_text().partition('id="own-rows"')[2]
    assert f"{median:.4f}" in shared.cli("run", "--attach").stdout.partition("On own rows")[2]


@pytest.mark.parametrize("members", [["w0"], MEMBERS])
def test_a_population_keeps_its_norms_on_any_number_of_members(shared, torch, members):
    phase = {"rounds": 3, "streams": [stream("s1", "fed")], "split": {"shards": 2}, "participant_holdout": 0.2}
    group = {"members": members, "participants": 5, "fraction": 0.4, "personal": ["norm.*"]}
    result = run(shared, "normed", group, phase, PREDICTION)
    assert result.ok, result.error
    expected = replay(torch, "normed", "norm", shares(result.folder, "p0", "fed"))
    rounds = [drawn(number, 2, 5) for number in range(3)]
    for each in rounds:
        expected.round(each)
    size = assert_saved(torch, result, "normed", expected, sorted({number for each in rounds for number in each}))
    assert result.phases[0].groups["fed"].bytes_up == 3 * 2 * size
    assert_own_scores(result, expected, shares(result.folder, "p0", "fed", held_out=True))
    assert_predicted(result, expected)


def test_each_of_a_population_scores_with_its_own_task_and_keeps_what_that_does_at_the_end(shared, torch):
    phase = {"rounds": 1, "streams": [stream("s1", "fed")], "participant_holdout": 0.2}
    result = run(shared, "tuning", {"participants": 5, "personal": ["head.*"]}, phase)
    assert result.ok, result.error
    expected = replay(torch, "tuning", "head", shares(result.folder, "p0", "fed"))
    expected.round()
    for model in expected.models:
        model.head.weight.data *= 0.5
    assert_saved(torch, result, "tuning", expected)
    labels, held = reference.digits()[:, -1].numpy(), shares(result.folder, "p0", "fed", held_out=True)
    table = np.genfromtxt(result.folder / "participants/p0/fed.csv", delimiter=",", names=True)
    assert table["accuracy"] == pytest.approx([(labels[rows] == number).mean() for number, rows in enumerate(held)])


def test_a_median_sees_only_the_shared_tensors(shared, torch):
    group = {"personal": ["dense2.*"], "aggregate": "median", "participants": 5}
    result = run(shared, "layers", group, {"rounds": 2, "streams": [stream("s1", "fed")]})
    expected = replay(torch, "layers", "dense2", shares(result.folder, "p0", "fed"))
    for _ in range(2):
        expected.round()
        for name in expected.shared:
            expected.shared[name] = torch.stack([each.state_dict()[name] for each in expected.models]).median(0).values
    assert_saved(torch, result, "layers", expected)


def test_a_tied_tensor_is_personal_under_all_its_names(shared):
    result = run(shared, "tied", {"personal": ["other.weight"]}, {"rounds": 1, "streams": STREAMS})
    group = result.phases[0].groups["fed"]
    assert group.personal == ["body.net.one.weight", "body.net.other.weight"]
    assert group.bytes_up == 3 * 4 * (64 * 10 + 3 * 10)


def test_a_member_that_dies_rejoins_with_its_own_tensors_of_the_last_checkpoint(shared, torch):
    hold = Path(shared.spec["env"]["MARKS"], "hold")
    hold.touch()
    phase = {"rounds": 9, "streams": STREAMS, "checkpoint": "every_round"}
    try:
        going = BackgroundRun(plan(shared, "dying", {"personal": ["norm.*"], "min_members": 2}, phase).project)
        going.warning_about("joins fed at its next round")
    finally:
        hold.unlink()
    result, expected = going.result(), replay(torch, "dying", "norm")
    [(first, last)] = result.phases[0].groups["fed"].missed["w1"]
    assert first == 3 and last < 9
    for number in range(1, 10):
        expected.round([0, 2] if first <= number <= last else None)
    assert_saved(torch, result, "dying", expected)


def test_a_later_run_starts_from_each_participants_own(shared, torch):
    group = {"personal": ["head.*"]}
    first = run(shared, "normed", group, {"rounds": 2, "streams": STREAMS})
    assert first.ok, first.error
    shared.spec["models"]["normed"]["weights"] = str(first.folder)
    scored = run(shared, "normed", group, PREDICTION)
    expected = replay(torch, "normed", "head")
    expected.round()
    expected.round()
    assert_predicted(scored, expected)
    assert (
        "no shared value of head.bias, head.weight" in run(shared, "normed", {"personal": ["norm.*"]}, PREDICTION).error
    )
    with pytest.raises(SpecError, match=r"no shared value of body\.net\.head\.bias"):
        run(shared, "normed", {}, PREDICTION)


def test_a_smaller_population_saves_only_its_own_participants(shared):
    from safetensors.torch import load_file

    phase, group = {"rounds": 1, "streams": [stream("s1", "fed")]}, {"personal": ["head.*"]}
    shared.spec["models"]["normed"].pop("weights", None)
    first = run(shared, "normed", group | {"participants": 5}, phase)
    shared.spec["models"]["normed"]["weights"] = str(first.folder)
    second = run(shared, "normed", group | {"participants": 3, "fraction": 0.3}, phase)
    assert load_file(second.folder / "personal/fed.safetensors")["participants"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("model", "patterns", "words"),
    [
        (
            "layers",
            ["dense2.*", "bn*"],
            "'bn*' in groups.fed.personal matches no tensor. Name some of dense1.weight",
        ),
        ("normed", ["*.weight", "*.bias"], "share nothing that it trains. Name only some of first.weight, norm.weight"),
        ("growing", ["head.*"], "matches head.gain, which gets its shape or type only after the model is built"),
    ],
)
def test_patterns_that_cannot_act_are_refused_with_the_tensors_names(shared, model, patterns, words):
    assert words in run(shared, model, {"personal": patterns}, {"rounds": 1, "streams": STREAMS}).error


def test_the_server_is_refused_as_a_predictor(shared):
    with pytest.raises(SpecError, match="fed_server never gets the `personal` tensors of fed"):
        run(shared, "normed", {"personal": ["head.*"]}, {"type": "prediction", "streams": [stream("s1", "fed_server")]})
