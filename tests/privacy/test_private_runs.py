"""DP-FedAvg on a running cluster, against plain PyTorch and dp-accounting."""

import copy
import json

import pytest
from rich.console import Console

from orchestrator.cli.result_views import show_result
from orchestrator.cli.views import show_compiled
from orchestrator.compiler.privacy.start import charges_in
from orchestrator.errors import SpecError
from orchestrator.results.checkpoints import read_notes
from orchestrator.results.report.page import write_report
from testbed import partitions
from tests.support import reference
from tests.support.experiments import as_if_killed, one_device, plan_experiment, running, stream
from tests.support.workspace import unique_name, wait_until

CODE = """
import os, pathlib, signal, time
import torch
from torch import nn

class Spare(nn.Module):
    '''Nothing trains `spare`, so only noise moves it.'''

    def __init__(self, odd=None):
        super().__init__()
        self.linear, self.spare = nn.Linear(64, 10), nn.Parameter(torch.zeros(50_000))
        self.frozen = nn.Parameter(torch.ones(3), requires_grad=False)
        self.norm = nn.BatchNorm1d(64) if odd == "norm" else nn.Identity()
        if odd == "extra":
            self._register_state_dict_hook(lambda _, state, prefix, __: state.update({prefix + "seen": torch.ones(1)}))

    def forward(self, x):
        return self.linear(self.norm(x / 16))

class Steps:
    '''Writes down each batch that it trains, and does what its configuration says.'''

    def train(self, context):
        does, net = context.config["does"], context.model.body.net
        if does == "barrier":
            context.barrier()
        if does == "create":
            context.create("counts", [0.0])
        if does == "late":
            net.late = nn.Parameter(torch.zeros(2))
        if does == "freeze":
            net.spare.requires_grad_(False)
        for batch in context.reader:
            context.step(batch)
            context.add_counter("labels", batch.labels.sum())
            with open(context.config["diary"], "a") as diary:
                print(context.index, file=diary)
            if does == "return":
                return
        if does == "last":
            net.spare.data.fill_(123)

class Faulty:
    '''At its fourth batch, the first member waits for a file to go, or dies once.'''

    def preprocess(self, batch):
        trap = pathlib.Path(self.context.config["trap"])
        if self.context.index == 0 and self.context.iteration >= 3 and trap.exists():
            if trap.read_text() == "die":
                trap.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
            trap.write_text("reached")
            while trap.exists():
                time.sleep(0.02)
        return batch.features, batch.labels
"""
LR = 0.5
SGD = {"type": "sgd", "lr": LR}
MLP = {"type": "classification", "layers": [{"type": "scaling", "size": 64, "bounds": [-4, 16]}, 12, 10]}
SPARE = {"type": "classification", "factory": "own:Spare"}
MEMBERS = ["w0", "w1", "w2"]
ROWS = {"w0": (0, 200), "w1": (200, 250), "w2": (250, 259)}
UNEVEN = [stream(f"s{number + 1}", name, rows=list(ROWS[name])) for number, name in enumerate(MEMBERS)]
ONE_BATCH_EACH = [stream("s1", "fed", rows=[0, 90])]
PRIVACY = {"clip": 0.5, "noise": 6, "delta": 1e-5}


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    # The idle worker keeps the code on the device, whichever model the members have.
    spec = one_device(unique_name(), {"m": SPARE, "idle": SPARE}, dict.fromkeys(MEMBERS, "m") | {"lone": "idle"})
    spec["sources"]["s3"] = {"device": "box"}
    yield from running(tmp_path_factory, spec, {"own.py": CODE})


def prepare(shared, *phases, model=SPARE, group=None, data=None, **privacy):
    shared.spec["models"]["m"] = model | {"optimizer": SGD}
    keys = {"strategy": "fedavg", "members": MEMBERS, "privacy": PRIVACY | privacy} | (group or {})
    shared.spec["groups"] = {"fed": {key: value for key, value in keys.items() if value}}
    phases = ({"streams": ONE_BATCH_EACH} | phase for phase in phases)
    return plan_experiment(shared, *phases, data=data or {"shuffle": False}).project()


def with_task(shared, does=None):
    diary = shared.write("diary", "")
    return SPARE | {"task": "own:Steps", "config": {"does": does or "", "diary": str(diary)}}, diary


def with_trap(shared, what):
    trap = shared.write("trap", what)
    return SPARE | {"task": "own:Faulty", "config": {"trap": str(trap)}}, trap


def tensors(result):
    from safetensors.torch import load_file

    return load_file(result.folder / "weights/fed.safetensors")


def noise_in(result):
    assert result.ok, result.error
    return tensors(result)["body.net.spare"].double()


def gaussian_epsilon(rounds, noise=PRIVACY["noise"]):
    """In closed form, for rounds that draw everyone."""
    from dp_accounting import get_epsilon_gaussian

    return pytest.approx(get_epsilon_gaussian(noise / rounds**0.5, PRIVACY["delta"]), abs=2e-3)


def epsilon(result):
    return result.record["groups"]["fed"]["epsilon"]


def replay(torch, result, shares, rounds, clip):
    """Without noise, and with everyone in each round. Returns the weights, and each update's norm."""
    from torch.nn.utils import parameters_to_vector, vector_to_parameters

    start = reference.untrained(result, "m", "fed")
    module = torch.nn.Sequential(copy.deepcopy(start.body.dense1), torch.nn.ReLU(), copy.deepcopy(start.body.dense2))
    weights, norms = parameters_to_vector(module.parameters()).detach(), []
    for _ in range(rounds):
        total = torch.zeros_like(weights)
        for rows in shares:
            vector_to_parameters(weights.clone(), module.parameters())
            optimizer = torch.optim.SGD(module.parameters(), lr=LR)
            for batch in rows.split(32):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(module((batch[:, :-1] + 4) / 20), batch[:, -1].long()).backward()
                optimizer.step()
            update = parameters_to_vector(module.parameters()).detach() - weights
            norms.append(update.norm().item())
            total += update * min(1, clip / norms[-1])
        weights = weights + total / len(shares)
    trained = parameters_to_vector(reference.trained(result, "m", "fed").parameters())
    return (weights - trained).abs().max().item(), norms


def test_whole_updates_are_clipped_and_weigh_the_same(standing, torch):
    result = prepare(standing, {"rounds": 4, "streams": UNEVEN}, model=MLP, clip=0.3, noise=1e-9).run()
    assert result.ok, result.error
    distance, norms = replay(torch, result, [reference.digits()[slice(*ROWS[name])] for name in MEMBERS], 4, 0.3)
    assert min(norms) < 0.29 and max(norms) > 0.35 and distance < 1e-5


def test_so_are_those_of_participants_that_share_a_worker(standing, torch):
    phase = {"rounds": 3, "streams": [stream("s1", "fed")], "split": {"dirichlet": 0.3}}
    public = prepare(standing, phase, model=MLP, group={"participants": 11, "privacy": None}).run()
    shares = [reference.digits()[rows] for rows in partitions.shares(public.folder, "p0", "fed")]
    result = prepare(standing, phase, model=MLP, group={"participants": 11}, clip=1, noise=1e-9).run()
    assert result.ok, result.error
    distance, norms = replay(torch, result, shares, 3, 1)
    assert min(norms) < 0.9 and max(norms) > 1.1 and distance < 1e-5


@pytest.mark.parametrize("group", [{"fraction": 0.2}, {"fraction": 0.02, "participants": 30}])
def test_each_round_adds_the_same_fresh_noise_whoever_is_drawn(standing, torch, group):
    """A round draws 0.6 participants on average, and half of them draw nobody."""
    model, diary = with_task(standing)
    phase = {"rounds": 40, "streams": [stream("s1", "fed")]}
    project = prepare(standing, phase, model=model, group=group | {"every": 1})
    noises, draws = [], []
    for _ in range(2):
        result = project.run()
        noises.append(noise_in(result) / (6 * 0.5 / 0.6 * 40**0.5))
        draws.append(diary.read_text().split())
        diary.write_text("")
        assert abs(noises[-1].std() - 1) < 0.02 and abs(noises[-1].mean()) < 0.03
        assert 2 <= len(draws[-1]) <= 55 and result.record["privacy"]["fed"]["paid"] == {"p0": 40}
        assert tensors(result)["body.net.frozen"].tolist() == [1, 1, 1]
    assert abs(torch.corrcoef(torch.stack(noises))[0, 1]) < 0.03 and draws[0] != draws[1]


@pytest.mark.parametrize("participants", [None, 30])
def test_the_results_tell_epsilon_and_nothing_of_the_rows_or_the_draws(standing, participants):
    from safetensors import safe_open

    model, _ = with_task(standing)
    phase = {"rounds": 100, "validation": {"every_rounds": 50}, "checkpoint": {"every_rounds": 10}}
    group, updates = {"fraction": 0.1, "every": 1, "participants": participants}, 10 * (participants or 3)
    phase["streams"] = [stream("s1", "fed")]
    project = prepare(standing, phase, model=model, group=group, data={"holdout": 0.1}, noise=1)
    result, terminal = project.run(), Console(record=True, soft_wrap=True)
    show_compiled(terminal, project.plan())
    show_result(terminal, result)
    said = "epsilon 7.05 at delta 1e-05, for 100 rounds"
    assert terminal.export_text().count(said) == 2 and said in write_report([result]).read_text()
    record, size = result.record, 4 * (650 + 50_000)
    totals, phase = record["groups"]["fed"], record["phases"][0]
    assert (round(totals["epsilon"], 4), round(totals["epsilon_rdp"], 4), totals["delta"]) == (7.0466, 7.9039, 1e-5)
    assert phase["groups"]["fed"]["epsilon"] == totals["epsilon"]
    assert totals["bytes_up"] == totals["bytes_down"] == updates * size
    assert [(each["bytes"], each.get("seconds")) for each in phase["validation"]["fed"]] == [
        (updates * size, None),
        (2 * updates * size, None),
    ]
    for part in (phase, *phase["workers"].values()):
        assert part["batches"]["done"] == (updates if part is phase else updates / 3)
        assert not any(part.get(key) for key in ("loss", "accuracy", "epoch_losses", "counters", "curve", "samples"))
    assert not record["links"] and "classes" not in phase and not (result.folder / "partitions").exists()
    with safe_open(sorted(result.folder.glob("checkpoints/p0/fed/0*"))[0], "pt") as checkpoint:
        assert {name.partition("/")[0] for name in list(checkpoint.keys())} == {"weights"}
        parts = json.loads(checkpoint.metadata()["deploy"])["parts"]
    assert list(parts) == ["fed_server"]
    assert {key for key, value in parts["fed_server"].items() if value} == {"progress", "turn"}
    for path in result.folder.glob("checkpoints/p0/fed/0*"):
        server = read_notes(path)["parts"]["fed_server"]
        assert server["turn"] == server["progress"][0]
    history = (result.folder / "checkpoints/p0/fed/history.jsonl").read_text().splitlines()
    assert not any(json.loads(line).get("losses") for line in history)


def test_participants_resume_without_their_own_state(standing):
    phase = {"rounds": 4, "streams": [stream("s1", "fed")], "checkpoint": {"every_rounds": 2}}
    project = prepare(standing, phase, model=with_task(standing)[0], group={"participants": 6, "every": 1})
    resumed = project.run(resume=as_if_killed(standing, project.run(), keeps=1))
    assert noise_in(resumed).std() == pytest.approx(1, rel=0.02) and epsilon(resumed) == gaussian_epsilon(4 + 2)


def test_phases_resumed_runs_and_runs_from_private_weights_all_add_up(standing):
    group = {"server_optimizer": {"type": "sgd", "momentum": 0.5}}
    project = prepare(standing, {"rounds": 6, "checkpoint": {"every_rounds": 2}}, {"rounds": 3}, group=group)
    whole = project.run()
    assert [each["groups"]["fed"]["epsilon"] for each in whole.record["phases"]] == [*map(gaussian_epsilon, (6, 9))]
    killed = as_if_killed(standing, whole, keeps=1)
    resumed = project.run(resume=killed)
    assert epsilon(resumed) == gaussian_epsilon(9 + 7)
    assert "for 16 rounds, 9 of them from earlier runs" in write_report([resumed]).read_text()
    # With momentum, a round's noise counts 2 - 0.5^k times after k more rounds of its phase.
    variance = sum((2 - 0.5**later) ** 2 for rounds in (6, 3) for later in range(rounds))
    assert noise_in(resumed).std() == pytest.approx(variance**0.5, rel=0.02)
    again = project.run(resume=killed)
    assert epsilon(again) == gaussian_epsilon(9 + 7 + 7)

    moved = standing.write("moved.safetensors", (again.folder / "weights/fed.safetensors").read_bytes())
    project = prepare(standing, {"rounds": 2}, model=SPARE | {"weights": str(moved)}, noise=3)
    planned = project.plan().to_json()["groups"]["fed"]
    assert (planned["rounds"], planned["earlier_rounds"]) == (25, 23)
    assert planned["epsilon"] == epsilon(project.run()) == gaussian_epsilon(23 + 2 * 4)
    for weights in (moved, next(again.folder.glob("checkpoints/p0/fed/0*"))):
        with pytest.raises(SpecError, match="which was even among 3, with"):
            prepare(standing, {"rounds": 2}, model=SPARE | {"weights": str(weights)}, data={"shuffle": True}).plan()

    plain = prepare(standing, {"rounds": 1}, model=SPARE | {"weights": str(moved)}, group={"privacy": None}).run()
    assert plain.ok and b"privacy" not in (plain.folder / "weights/fed.safetensors").read_bytes()
    assert "epsilon" not in plain.record["groups"]["fed"]


def test_rounds_that_are_repeated_after_a_fault_are_paid_for(standing):
    model, _ = with_trap(standing, "die")
    result = prepare(standing, {"rounds": 5, "checkpoint": {"every_rounds": 2}}, model=model).run()
    assert result.record["phases"][0]["attempts"] == 2 and result.record["groups"]["fed"]["rounds"] == 5
    assert epsilon(result) == gaussian_epsilon(6)
    assert noise_in(result).std() == pytest.approx(5**0.5, rel=0.02)


def test_a_phase_that_ends_by_its_scores_pays_for_all_the_rounds_that_it_could_have_made(standing):
    standing.write("public.csv", "".join((standing.folder / "digits.csv").read_text().splitlines(True)[:50]))
    stops = {"validation": "every_round", "validation_data": "public.csv", "end": {"score_above": 0, "max_rounds": 7}}
    project = prepare(standing, {"rounds": 9, **stops}, {"rounds": 9, "end": {"max_rounds": 2}}, noise=4, clip=1e-3)
    result = project.run()
    assert [each["groups"]["fed"]["rounds"] for each in result.record["phases"]] == [1, 2]
    assert epsilon(result) == project.plan().privacy["fed"].epsilon == gaussian_epsilon(7 + 2, noise=4)
    assert [each.rounds for each in charges_in(result.folder / "weights/fed.safetensors")] == [7, 2]


def test_the_noise_stays_when_a_member_drops_out(standing):
    model, _ = with_trap(standing, "die")
    result = prepare(standing, {"rounds": 9}, model=model, group={"min_members": 2}).run()
    assert result.record["phases"][0]["groups"]["fed"]["missed"]["w0"][0][0] == 4
    assert noise_in(result).std() == pytest.approx(3, rel=0.02) and epsilon(result) == gaussian_epsilon(9)


def test_what_a_task_changes_after_the_last_round_is_left_out(standing):
    phase = {"rounds": 1, "validation": "every_round"}
    result = prepare(standing, phase, model=with_task(standing, "last")[0], data={"holdout": 0.1}).run()
    assert len(result.record["phases"][0]["validation"]["fed"]) == 1
    assert abs(noise_in(result).mean()) < 0.03 and "after the last round" in result.record["notices"][0]


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ("norm", "norm.running_var changes with the training rows"),
        ("extra", "seen is saved, and is no parameter or buffer"),
        ("late", "late was made from a participant's rows"),
        ("freeze", "the task has frozen spare"),
        ("create", "context.create"),
        ("barrier", "context.barrier"),
        ("return", "returned with 2 of 3 rounds unread"),
    ],
)
def test_what_would_get_past_the_noise_is_refused_by_name(standing, odd, words):
    model = with_task(standing, odd)[0] | {"args": {"odd": odd}}
    result = prepare(standing, {"rounds": 3}, model=model).run()
    assert words in result.error and "privacy" in result.error and not result.ok


@pytest.mark.parametrize("how", ["cancel", "mainServer", "apiServer"])
def test_a_run_that_is_stopped_has_what_it_spent(standing, how):
    """It comes last: workers take no other model until the main server has given up on a dead API server."""
    model, trap = with_trap(standing, "wait")
    project = prepare(standing, {"rounds": 500, "checkpoint": {"every_rounds": 2}}, model=model)
    run = project.start()
    try:
        wait_until(lambda: trap.read_text() == "reached")
        if how != "cancel":
            project.chaos("kill", how)
        result = run.cancel() if how == "cancel" else run.result()
    finally:
        trap.unlink()
    # Only a main server that lives can take back what it has paid in advance.
    paid = 3 if how == "cancel" else 6
    assert not result.ok and epsilon(result) == gaussian_epsilon(paid)
    onward = prepare(standing, {"rounds": 1}, model=SPARE | {"weights": str(result.folder)})
    assert onward.plan().privacy["fed"].earlier_rounds == paid
