"""Each `aggregate`, against plain PyTorch and NumPy."""

import copy
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from orchestrator.errors import SpecError
from orchestrator.runtime.aggregation.memory_limit import most_bytes
from testbed.partitions import shares
from tests.support import reference
from tests.support.experiments import as_if_killed, experiment, one_device, plan_experiment, running, stream
from tests.support.workspace import ROOT, unique_name

CODE = Path(__file__).with_name("own_aggregates.py").read_text()
SCAFFOLD = ROOT / "examples/scaffold"
LR = 0.05
SGD = {"type": "classification", "optimizer": {"type": "sgd", "lr": LR}}
MLP = SGD | {"layers": "64,12,10"}
NORMED = SGD | {"factory": "own:normed"}
MEMBERS = [f"w{number}" for number in range(5)]
EDGES = [0, 200, 250, 302, 311, 400]  # The members have 7, 2, 2, 1 and 3 batches, and each ends in a short one.
STREAMS = [stream(f"s{n}", name, rows=EDGES[n : n + 2]) for n, name in enumerate(MEMBERS)]
PARAMETER_BYTES = 4 * (64 * 12 + 12 + 12 * 10 + 10)
SCALING_BYTES = 4 * 2 * 64  # Each participant gets these once.


def five_members(name):
    spec = one_device(name, {"m": MLP}, dict.fromkeys(MEMBERS, "m"))
    spec["sources"] = {f"s{number}": {"device": "box"} for number in range(5)}
    return spec | {"groups": {"fed": {"strategy": "fedavg", "members": MEMBERS}}}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    files = {"own.py": CODE, "scaffold.py": (SCAFFOLD / "scaffold.py").read_text()}
    yield from running(tmp_path_factory, five_members(unique_name()) | {"files": list(files)}, files)


def train(shared, group, model=MLP, participants=None, **phase):
    shared.spec["models"]["m"] = model
    shared.spec["groups"]["fed"] = {"strategy": "fedavg", "members": MEMBERS, "participants": participants, **group}
    if participants:
        phase = {"streams": [stream("s0", "fed")], "split": {"dirichlet": 1}} | phase
    return experiment(shared, {"streams": STREAMS, "rounds": 4, **phase}, data={"shuffle": False})


class Replay:
    """The participants of a run, each with its rows."""

    def __init__(self, torch, result):
        assert result.ok, result.error
        self.torch, self.result = torch, result
        self.rows = [reference.digits()[share] for share in shares(result.folder, "p0", "fed")]
        self.module = reference.untrained(result, "m", "fed")
        self.weights = copy.deepcopy(self.module.state_dict())

    def drawn(self, number, fraction):
        count = len(self.rows)
        return sorted(random.Random(f"0/p0/fed/{number}").sample(range(count), max(1, round(fraction * count))))

    def trained_by(self, participant, correction=None, lr=LR):
        self.module.load_state_dict(self.weights)
        optimizer = self.torch.optim.SGD(self.module.parameters(), lr=lr)
        for batch in self.rows[participant].split(32):
            optimizer.zero_grad()
            reference.loss(self.module, batch).backward()
            for name, term in (correction or {}).items():
                self.module.get_parameter(name).grad += term
            optimizer.step()
        return copy.deepcopy(self.module.state_dict())

    def adopt(self, weights):
        for name, value in weights.items():
            value, own = self.torch.as_tensor(value), self.weights[name]
            own.copy_(value if own.is_floating_point() else value.double().round())

    def assert_same(self, moved=1e-2):
        trained = reference.trained(self.result, "m", "fed")
        assert reference.distance(trained, reference.untrained(self.result, "m", "fed")) > moved
        self.torch.testing.assert_close(trained.state_dict(), self.weights, rtol=1e-5, atol=moved / 1000)


def stacked(models, name):
    return np.stack([each[name].numpy() for each in models])


def median(models):
    return {name: np.median(stacked(models, name), axis=0) for name in models[0]}


def trimmed(cut):
    return lambda models: {name: np.sort(stacked(models, name), axis=0)[cut:-cut].mean(axis=0) for name in models[0]}


def krum(faulty, keep):
    def combine(models):
        flat = [
            np.concatenate([x.double().flatten() for x in each.values() if x.is_floating_point()]) for each in models
        ]
        distances = [sorted(np.square(one - other).sum() for other in flat if other is not one) for one in flat]
        best = np.argsort([sum(each[: len(models) - faulty - 2]) for each in distances], kind="stable")[:keep]
        return {name: stacked(models, name)[best].mean(axis=0) for name in models[0]}

    return combine


@pytest.mark.parametrize(
    ("aggregate", "fraction", "model", "participants", "combine"),
    [
        ("median", 0.8, MLP, None, median),
        ("median", 1, NORMED, None, median),
        ("median", 0.85, MLP, 7, median),
        ("trimmed_mean", 0.8, MLP, None, trimmed(1)),
        ({"type": "trimmed_mean", "share": 0.3}, 1, MLP, 7, trimmed(2)),
        ("krum", 1, NORMED, None, krum(1, 1)),
        ({"type": "krum", "faulty": 2, "keep": 3}, 1, MLP, 7, krum(2, 3)),
    ],
)
def test_robust_aggregates_are_those_of_numpy(shared, torch, aggregate, fraction, model, participants, combine):
    replay = Replay(torch, train(shared, {"aggregate": aggregate, "fraction": fraction}, model, participants))
    for number in range(4):
        replay.adopt(combine([replay.trained_by(each) for each in replay.drawn(number, fraction)]))
    replay.assert_same()


@pytest.mark.parametrize(("group", "participants"), [({}, None), ({"min_members": 3}, None), ({"min_members": 3}, 7)])
def test_updates_too_large_for_the_inbox_are_kept_as_they_come(shared, torch, group, participants):
    wide = SGD | {
        "layers": [64, {"size": 12_000, "function": "logistic"}, 10],
        "optimizer": {"type": "sgd", "lr": 1e-3},
    }
    replay = Replay(torch, train(shared, group | {"aggregate": "median"}, wide, participants, rounds=1))
    replay.adopt(median([replay.trained_by(each, lr=1e-3) for each in range(len(replay.rows))]))
    replay.assert_same(moved=1e-4)


def test_a_servers_optimizer_steps_towards_the_median(shared, torch):
    group = {"aggregate": "median", "server_optimizer": {"type": "sgd", "lr": 0.5, "momentum": 0.9}, "local_epochs": 1}
    replay = Replay(torch, train(shared, group, NORMED, rounds=None, epochs=4))
    trainable = [name for name, each in replay.module.named_parameters() if each.requires_grad]
    optimizer = torch.optim.SGD([replay.weights[name] for name in trainable], lr=0.5, momentum=0.9)
    for _ in range(4):
        middle = median([replay.trained_by(each) for each in range(5)])
        for name in trainable:
            replay.weights[name].grad = replay.weights[name] - torch.from_numpy(middle.pop(name))
        optimizer.step()
        replay.adopt(middle)
    replay.assert_same()


@pytest.mark.parametrize(
    ("aggregate", "size", "participants"),
    [("mean", 10, None), ("median", 1e30, None), ("trimmed_mean", 10, 5), ("krum", 1e30, None), ("krum", "nan", 5)],
)
def test_only_the_mean_gives_way_to_a_participant_that_sends_garbage(shared, aggregate, size, participants):
    model = MLP | {"task": "own:Garbage", "config": {"size": size}, "optimizer": {"type": "sgd", "lr": 0.3}}
    even = {"streams": [stream("s0", "fed", rows=[0, 1000])], "split": None}
    result = train(shared, {"aggregate": aggregate}, model, participants, rounds=6, **even)
    assert result.ok, result.error
    accuracy = reference.accuracy(reference.trained(result, "m", "fed"), reference.digits()[1000:])
    assert accuracy < 0.5 if aggregate == "mean" else accuracy > 0.7
    notices = [text for text in result.record["notices"] if "participant 1" in text and "not finite" in text]
    assert len(notices) == (3 if size == "nan" else 0)


def test_what_one_task_does_after_the_last_round_does_not_pass_for_a_median(shared, torch):
    result = train(shared, {"aggregate": "median"}, MLP | {"task": "own:Afterthought"}, rounds=2)
    replay = Replay(torch, result)
    for _ in range(2):
        replay.adopt(median([replay.trained_by(each) for each in range(5)]))
    replay.assert_same()
    assert any("after its last round" in text for text in result.record["notices"])


@pytest.mark.skipif(most_bytes() > 298 * 2**30, reason="this machine could hold it")
def test_a_round_that_the_server_could_not_hold_is_refused_before_anyone_trains(shared):
    """Krum's tables alone would take 298 GiB."""
    shared.write("many.csv", "0,0,0\n1,1,1\n" * 50_000)
    shared.spec["models"]["m"] = SGD | {"layers": "2,2"}
    shared.spec["groups"]["fed"] = {
        "strategy": "fedavg",
        "members": MEMBERS,
        "participants": 100_000,
        "aggregate": "krum",
    }
    result = experiment(shared, {"streams": [stream("s0", "fed")], "rounds": 1}, data={"path": "many.csv"})
    assert "krum needs 298.0 GiB for the 100,000 updates of a round" in result.error


def test_krum_names_a_round_that_members_without_rows_make_too_small(shared):
    error = train(shared, {"aggregate": "krum"}, streams=STREAMS[:4]).error
    assert "krum needs 5 updates, and round 1 had 4" in error


@pytest.mark.parametrize(("model", "participants"), [(MLP, None), (NORMED, None), (MLP, 7)])
def test_a_class_chooses_participants_and_sees_their_numbers_rows_and_named_tensors(shared, torch, model, participants):
    group = {"aggregate": {"type": "own:ByNumber", "config": {"skip": 3}}}
    replay = Replay(torch, train(shared, group, model, participants))
    trainable = [name for name, each in replay.module.named_parameters() if each.requires_grad]
    for number in (1, 2, 4):
        chosen = [each for each in range(len(replay.rows)) if (each + number) % 3]
        models = [replay.trained_by(each) for each in chosen]
        parts = [len(replay.rows[each]) * (1 + each) for each in chosen]
        means = {name: np.average(stacked(models, name), axis=0, weights=parts) for name in replay.weights}
        for name in trainable:
            means[name][0] = replay.weights[name][0]
        replay.adopt(means)
    replay.assert_same()
    assert replay.result.record["groups"]["fed"]["rounds"] == 4


def test_the_base_class_is_fedavg(shared, torch):
    mean, own = (train(shared, {"aggregate": each, "fraction": 0.6}, NORMED) for each in ("mean", "own:Usual"))
    torch.testing.assert_close(*(reference.trained(each, "m", "fed").state_dict() for each in (mean, own)))
    assert mean.record["groups"] == own.record["groups"]


@pytest.mark.parametrize("participants", [None, 7])
def test_scaffold_is_that_of_the_paper_and_resumes_with_the_same_bits(shared, torch, participants):
    group = {"aggregate": {"type": "scaffold:Server", "config": {"step": 0.9}}, "fraction": 0.6}
    model = MLP | {"task": "scaffold:Participant"}
    result = train(shared, group, model, participants, rounds=6, checkpoint={"every_rounds": 2})
    replay = Replay(torch, result)
    x, count = replay.weights, len(replay.rows)
    c = {name: torch.zeros_like(each) for name, each in replay.module.named_parameters()}
    own = [copy.deepcopy(c) for _ in range(count)]
    for number in range(6):
        drawn, moves, changes = replay.drawn(number, 0.6), [], []
        for i in drawn:
            y = replay.trained_by(i, {name: c[name] - own[i][name] for name in c})
            steps = len(replay.rows[i].split(32))
            new = {name: own[i][name] - c[name] + (x[name] - y[name]) / (steps * LR) for name in c}
            moves.append({name: y[name] - x[name] for name in c})
            changes.append({name: new[name] - own[i][name] for name in c})
            own[i] = new
        for name in c:
            x[name] += 0.9 * sum(each[name] for each in moves) / len(drawn)
            c[name] += sum(each[name] for each in changes) / count
    replay.assert_same()

    sent = result.record["groups"]["fed"]
    assert sent["bytes_up"] == 2 * 6 * len(drawn) * PARAMETER_BYTES
    # The first round's participants get no variate, and all get one with the weights that they end with.
    assert sent["bytes_down"] == (11 * len(drawn) + 2 * count) * PARAMETER_BYTES + count * SCALING_BYTES
    assert_resumes_alike(shared, result)


def assert_resumes_alike(shared, whole):
    resumed = shared.project().run(resume=as_if_killed(shared, whole, keeps=1))
    assert resumed.ok, resumed.error
    assert reference.distance(*(reference.trained(each, "m", "fed") for each in (whole, resumed))) == 0
    assert resumed.record["groups"] == whole.record["groups"]
    return resumed


def test_a_classs_state_and_draws_come_back_beside_a_servers_optimizer(shared):
    group = {"aggregate": "own:Remembering", "server_optimizer": {"type": "sgd", "momentum": 0.5}}
    whole = train(shared, group, rounds=6, checkpoint={"every_rounds": 2})
    assert whole.ok and not whole.record["notices"], whole.error
    assert any("self.last" in text for text in assert_resumes_alike(shared, whole).record["notices"])


def test_a_class_goes_on_alike_after_its_server_has_died(shared, tmp_path):
    group = {"aggregate": {"type": "own:Dying", "config": {"marker": str(tmp_path / "died")}}}
    broken, whole = (train(shared, group, MLP, 7, rounds=5, checkpoint={"every_rounds": 2}) for _ in range(2))
    assert broken.ok and (tmp_path / "died").exists(), broken.error
    assert reference.distance(*(reference.trained(each, "m", "fed") for each in (broken, whole))) == 0


def line_of(text):
    return CODE[: CODE.index(text, CODE.index("class Mistaken"))].count("\n") + 1


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"mistake": "raises"}, [f'File "own.py", line {line_of("absent")}, in combine', "KeyError: 'absent'"]),
        ({"mistake": "sends"}, [f'File "own.py", line {line_of("late")}, in select', "Call send in combine"]),
        (
            {"mistake": "shape"},
            [f"own.py, line {line_of('def combine')}: Mistaken.combine in round 1 returned the shape [64, 12]"],
        ),
    ],
)
def test_a_classs_mistake_is_named_with_its_file_and_line(shared, config, words):
    error = train(shared, {"aggregate": {"type": "own:Mistaken", "config": config}}).error
    assert all(each in error for each in words) and "orchestrator/" not in error, error


def test_a_task_cannot_send_to_an_aggregate_that_takes_nothing(shared):
    assert "context.send is for" in train(shared, {"aggregate": "median"}, MLP | {"task": "own:Sender"}).error


def test_a_phase_without_rounds_says_that_it_calls_no_end_round(shared):
    result = train(shared, {}, MLP | {"task": "own:Sender"}, rounds=None)
    assert result.ok and sum("never calls its task's end_round" in text for text in result.record["notices"]) == 1


@pytest.mark.parametrize(
    ("group", "phase", "words"),
    [
        ({"aggregate": "medain"}, {}, "did you mean 'median'"),
        ({"aggregate": "absent:Mine"}, {}, "there is no absent.py"),
        ({"aggregate": {"type": "median", "share": 0.1}}, {}, "this is for trimmed_mean, not median"),
        ({"aggregate": {"type": "krum", "faulty": 2}}, {}, "krum needs 7 updates in a round, and this group's have 5"),
        ({"aggregate": {"type": "krum", "keep": 5}}, {}, "krum needs 6 updates"),
        ({"aggregate": "krum", "participants": 40, "fraction": 0.1}, {}, "have 4\n.*raise `fraction`"),
        ({"aggregate": {"type": "trimmed_mean", "share": 0.1}}, {}, "trimmed_mean needs 10 updates"),
        ({"aggregate": "krum", "stragglers": True}, {}, "this waits for only 4"),
        ({"aggregate": "trimmed_mean", "min_members": 2}, {}, "this goes on with 2"),
        ({"aggregate": "median"}, {"rounds": None, "epochs": 2}, "give the phase `rounds`"),
        ({"aggregate": "median", "strategy": "fedbuff"}, {}, "this is for fedavg, not fedbuff"),
    ],
)
def test_what_cannot_act_is_refused(workspace, group, phase, words):
    spec = five_members("refused")
    spec["groups"]["fed"] |= group
    plan_experiment(workspace.with_digits(spec), {"streams": [stream("s1", "fed")], "rounds": 2, **phase})
    with pytest.raises(SpecError, match=words):
        workspace.project().compile(workspace.folder / "out")


def test_scaffold_sends_nothing_of_personal_tensors(shared):
    group = {"aggregate": "scaffold:Server", "personal": ["*.bias"]}
    result = train(shared, group, MLP | {"task": "scaffold:Participant"}, participants=7, rounds=2)
    assert result.ok, result.error
    shared_bytes = PARAMETER_BYTES - 4 * (12 + 10)
    assert result.record["groups"]["fed"]["bytes_up"] == 2 * 2 * 7 * shared_bytes  # updates and variates


def test_the_scaffold_example_learns_and_a_change_to_its_class_acts(workspace):
    assert sum(len(path.read_text().splitlines()) for path in SCAFFOLD.glob("*.*")) < 80
    ignored = shutil.ignore_patterns("runs", ".deploy")
    shutil.copytree(ROOT / "examples", workspace.folder, dirs_exist_ok=True, ignore=ignored)
    workspace.folder /= "scaffold"
    workspace.path = workspace.folder / "deploy.yaml"
    workspace.save(yaml.safe_load(workspace.path.read_text()) | {"name": unique_name()})
    assert workspace.json("up", "--run")["phases"][0]["validation"]["fed"][-1]["accuracy"] > 0.9
    code = workspace.folder / "scaffold.py"
    code.write_text(code.read_text().replace('get("step", 1)', 'get("step", 0)'))
    assert workspace.json("run", code=1)["code"] == "out_of_date"
    assert workspace.json("up", "--run")["phases"][0]["validation"]["fed"][-1]["accuracy"] < 0.3
