"""Members that die, freeze and come back. The weights must be those of the rounds as the record tells them."""

import contextlib
import copy

import psutil
import pytest

from testbed.processes import worker_process
from testbed.ring import BackgroundRun
from tests.support import reference
from tests.support.experiments import plan_experiment, running, stream
from tests.support.workspace import DIGITS, unique_name, wait_until

# The first member of each group trains only as far as the file `allowed` says, and so holds up the others.
TASK = """
import os, pathlib, time

class Paced:
    def preprocess(self, batch):
        context, folder = self.context, pathlib.Path(os.environ["PACE"])
        if context.name in ("w0", "other0") and context.iteration:
            allowed = folder / f"{context.phase}.allowed"
            while allowed.exists() and context.iteration >= int(allowed.read_text() or 0):
                (folder / f"{context.name}.{context.phase}.{context.iteration}").touch()
                time.sleep(0.01)
        return batch.features, batch.labels
"""
LR, ROUNDS = 0.05, 12
MEMBERS = ["w0", "w1", "w2"]
ROWS = {"w0": [0, 64], "w1": [64, 214], "w2": [214, 254]}  # 2, 5 and 2 batches
OWN_ROWS = [stream(f"s{n}", name, rows=ROWS[name]) for n, name in enumerate(MEMBERS)]


@pytest.fixture(scope="module")
def standing(tmp_path_factory, torch):
    pace = tmp_path_factory.mktemp("pace")
    model = {
        "type": "classification",
        "layers": "64,12,10",
        "optimizer": {"type": "sgd", "lr": LR},
        "task": "paced:Paced",
    }
    spec = {
        "name": unique_name(),
        "env": {"PACE": str(pace)},
        "devices": {"box": {}},
        "sources": {f"s{n}": {"device": "box"} for n in range(4)},
        "clients": {"c": {"device": "box", "workers": dict.fromkeys([*MEMBERS, "other0", "other1"], "m")}},
        "models": {"m": model},
        "groups": {
            "fed": {"strategy": "fedavg", "members": MEMBERS},
            "others": {"strategy": "fedavg", "members": ["other0", "other1"]},
        },
    }
    lines = (DIGITS / "digits.csv").read_text().splitlines(keepends=True)
    files = tmp_path_factory.mktemp("files")
    for n in range(3):
        (files / f"{n}.csv").write_text("".join(lines[120 * n : 120 * (n + 1)]))
        spec["sources"][f"own{n}"] = {"device": "box", "file": str(files / f"{n}.csv")}
    for workspace in running(tmp_path_factory, spec, {"paced.py": TASK}):
        workspace.pace = pace
        yield workspace


class Stage:
    def __init__(self, workspace):
        self.workspace, self.frozen = workspace, []

    def start(self, *phases, group=None, holds=None, **settings):
        """`holds` gives a phase and the iteration at which it waits."""
        workspace = self.workspace
        workspace.spec["groups"]["fed"] = {"strategy": "fedavg", "members": MEMBERS, "min_members": 2} | (group or {})
        plan_experiment(workspace, *phases, **{"data": {"shuffle": False}} | settings)
        if holds:
            self.allow(*holds, waits=False)
        self.run = BackgroundRun(workspace.project)
        if holds:
            self.allow(*holds)
        return self.run

    def allow(self, phase, iteration, waits=True):
        (self.workspace.pace / f"{phase}.allowed").write_text(str(iteration))
        reached = self.workspace.pace / f"w0.{phase}.{iteration}"
        if waits:
            wait_until(lambda: reached.exists() or self.run.outcome.done())
            assert reached.exists(), self.run.result().error

    def finish(self):
        self.open()
        return self.run.result()

    def open(self):
        for file in self.workspace.pace.iterdir():
            file.unlink(missing_ok=True)

    def process(self, name):
        pids = self.workspace.pids()
        return psutil.Process(pids[name]) if name in pids else worker_process(psutil.Process(pids["c"]), name)

    def freeze(self, name):
        self.frozen.append(self.process(name))
        self.frozen[-1].suspend()

    def thaw(self):
        while self.frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                self.frozen.pop().resume()


@pytest.fixture
def stage(standing):
    before, made = copy.deepcopy(standing.spec), Stage(standing)
    made.open()
    yield made
    made.thaw()
    made.open()
    standing.project().cancel()
    standing.save(before)


def missed_rounds(result, member):
    stretches = result.record["phases"][0]["groups"]["fed"]["missed"].get(member, [])
    return [number for first, last in stretches for number in range(first, last + 1)]


def assert_replayed(torch, result):
    assert result.ok, result.error
    module = reference.untrained(result, "m", "fed")
    for number in range(1, ROUNDS + 1):
        present = [name for name in MEMBERS if number not in missed_rounds(result, name)]
        assert len(present) >= 2
        shares = [reference.digits()[slice(*ROWS[name])].split(32) for name in present]
        rows = [ROWS[name][1] - ROWS[name][0] for name in present]
        module = reference.fedavg(module, [shares], lambda parameters: torch.optim.SGD(parameters, lr=LR), rows)
    assert reference.distance(module, reference.trained(result, "m", "fed")) < 1e-5
    phase = result.record["phases"][0]
    assert (phase["groups"]["fed"]["rounds"], phase["batches"]["lost"]) == (ROUNDS, 0)


@pytest.mark.parametrize("victim", ["w1", "s1"])
def test_rounds_go_on_without_a_frozen_member_or_source_and_it_rejoins(stage, torch, victim):
    run = stage.start({"rounds": ROUNDS, "streams": OWN_ROWS}, holds=("p0", 5))
    stage.freeze(victim)
    run.warning_about("fed goes on without w1")
    stage.allow("p0", 13)
    stage.thaw()
    run.warning_about("joins fed at its next round")
    result = stage.finish()
    assert_replayed(torch, result)
    assert missed_rounds(result, "w1") == [3, 4, 5, 6, 7]
    assert (result.record["phases"][0]["attempts"], result.record["phases"][0]["absent"]) == (1, [])


def test_a_member_that_is_killed_again_and_again_costs_no_attempt(stage, torch):
    run = stage.start({"rounds": ROUNDS, "streams": OWN_ROWS}, holds=("p0", 3), retries=0)
    for deaths, iteration in enumerate((9, 15), start=1):
        stage.process("w2").kill()
        wait_until(lambda deaths=deaths: sum("joins fed" in text for _, text in run.warnings) == deaths)
        stage.allow("p0", iteration)
    result = stage.finish()
    assert_replayed(torch, result)
    assert missed_rounds(result, "w2") == [2, 5] and result.record["phases"][0]["attempts"] == 1


def test_a_member_that_dies_in_the_middle_of_a_pass_starts_its_next_round_with_a_whole_one(stage, torch):
    run = stage.start({"rounds": ROUNDS, "streams": OWN_ROWS}, holds=("p0", 5))
    run.reach("p0", 5 + 3 * (5 + 2))  # The main server has heard how far w0 has come.
    stage.process("w0").kill()
    run.warning_about("fed goes on without w0")
    assert_replayed(torch, stage.finish())


def test_a_member_that_was_away_when_the_run_began_joins_it(stage, torch):
    stage.freeze("w2")
    run = stage.start({"rounds": ROUNDS, "streams": OWN_ROWS}, holds=("p0", 7))
    run.warning_about("fed starts without w2")
    stage.thaw()
    run.warning_about("joins fed at its next round")
    result = stage.finish()
    assert_replayed(torch, result)
    assert missed_rounds(result, "w2") == [1, 2, 3, 4]


def test_a_member_that_was_frozen_with_an_older_model_joins_with_the_runs(stage, torch):
    stage.workspace.spec["models"]["m"]["layers"] = "64,7,10"
    stage.start({"rounds": 1, "streams": OWN_ROWS})
    assert stage.finish().ok
    stage.workspace.spec["models"]["m"]["layers"] = "64,12,10"
    stage.freeze("w2")
    run = stage.start({"rounds": ROUNDS, "streams": OWN_ROWS}, holds=("p0", 7))
    stage.thaw()
    run.warning_about("joins fed at its next round")
    result = stage.finish()
    assert_replayed(torch, result)
    assert list(result.record["absent"]) == ["w2"] and missed_rounds(result, "w2") == [1, 2, 3, 4]
    assert not any("cannot rejoin" in text for _, text in run.warnings)


def test_the_largest_member_leaves_for_good_and_every_row_is_still_validated_and_predicted(stage, torch):
    ending = {"validation": "every_round", "validation_rows": [1000, 1300], "end": {"no_improvement": 99}}
    scored = [stream("s0", "w0", "w2", rows=[1300, 1500]), stream("s1", "w1", rows=[1500, 1797])]
    phases = {"rounds": ROUNDS, "streams": OWN_ROWS, **ending}, {"type": "prediction", "streams": scored}
    stage.start(*phases, holds=("p0", 5))
    stage.freeze("w1")
    result = stage.finish()
    assert_replayed(torch, result)  # The loss falls in every round, so the last weights are the best.
    train, test = result.record["phases"]
    module, digits = reference.trained(result, "m", "fed"), reference.digits()
    assert missed_rounds(result, "w1")[-1] == ROUNDS and train["absent"] == test["absent"] == ["w1"]
    assert [each["round"] for each in train["validation"]["fed"]] == list(range(1, ROUNDS + 1))
    assert train["validation"]["fed"][-1]["loss"] == pytest.approx(reference.loss(module, digits[1000:1300]).item())
    assert (test["samples"], test["unscored"]) == (497, 0)
    assert test["accuracy"] == pytest.approx(reference.accuracy(module, digits[1300:]))
    assert len((result.folder / "predictions/p1.csv").read_text().splitlines()) == 1 + 497


def test_a_prediction_says_how_many_rows_went_with_a_source(stage, torch):
    scored = [
        stream("s0", "w0", rows=[0, 200]),
        stream("s3", "w1", rows=[200, 300]),
        stream("s2", "w2", rows=[300, 400]),
    ]
    phases = {"rounds": 2, "streams": OWN_ROWS}, {"type": "prediction", "streams": scored}
    run = stage.start(*phases, holds=("p1", 2))
    stage.freeze("s3")
    run.warning_about("leave out 100 rows")
    result = stage.finish()
    test, digits = result.record["phases"][1], reference.digits()
    assert result.ok and (test["samples"], test["unscored"], test["absent"]) == (300, 100, ["w1"])
    rows = torch.cat([digits[:200], digits[300:400]])
    assert test["accuracy"] == pytest.approx(reference.accuracy(reference.trained(result, "m", "fed"), rows))
    assert len((result.folder / "predictions/p1.csv").read_text().splitlines()) == 1 + 300


DEALT = [stream("s0", "fed", rows=[0, 192])]


@pytest.mark.parametrize(
    ("group", "streams"),
    [
        ({"every": 2}, OWN_ROWS),
        ({"every": 2, "stragglers": {"warmup": 1000}}, DEALT),
        ({"strategy": "parameter_server", "shards": 2}, OWN_ROWS),
        ({"strategy": "parameter_server", "sync": "ssp"}, DEALT),
        ({"strategy": "parameter_server", "sync": "async"}, OWN_ROWS),
    ],
    ids=["fedavg", "pooled", "sharded", "ssp", "async"],
)
def test_a_phase_of_epochs_goes_on_too_and_a_member_skips_what_it_missed(stage, torch, group, streams):
    run = stage.start({"epochs": 20, "streams": streams, "validation_rows": [1000, 1100]}, group=group, holds=("p0", 6))
    stage.process("w2").kill()
    run.warning_about("fed goes on without w2")
    run.warning_about("joins fed at its next round")
    result = stage.finish()
    assert result.ok, result.error
    phase = result.record["phases"][0]
    assert (phase["attempts"], phase["absent"], phase["batches"]["lost"]) == (1, [], 0)
    assert phase["batches"]["done"] + phase["skipped"] == phase["planned"] and phase["skipped"] < phase["planned"] / 4
    last, module = phase["validation"]["fed"][-1], reference.trained(result, "m", "fed")
    assert last["epoch"] >= 19 and last["loss"] < phase["validation"]["fed"][0]["loss"] - 0.1
    assert last["loss"] == pytest.approx(reference.loss(module, reference.digits()[1000:1100]).item())


@pytest.mark.parametrize(
    ("least", "frozen", "words"),
    [(None, ["w1"], "With groups.fed.min_members"), (2, ["w1", "w2"], "only while 2 members are there")],
)
def test_with_too_few_members_the_error_names_the_key(stage, least, frozen, words):
    stage.start({"rounds": ROUNDS, "streams": OWN_ROWS}, group={"min_members": least}, holds=("p0", 5), patience=4)
    for process in [stage.process(name) for name in frozen]:
        stage.frozen.append(process)
        process.suspend()
    result = stage.run.result()
    assert "no answer from w1" in result.error and words in result.error


def test_a_death_in_one_group_does_not_take_another_back(stage, torch):
    phase = {"rounds": ROUNDS, "streams": [*OWN_ROWS, stream("s3", "others", rows=[300, 428])]}
    run = stage.start(phase, group={"min_members": None}, holds=("p0", 13))
    wait_until((stage.workspace.pace / "other0.p0.13").exists)
    stage.process("other1").kill()
    assert run.warning_about("died and was restarted").endswith("only for others")
    result = stage.finish()
    assert_replayed(torch, result)
    logged = [line.text for line in stage.workspace.project().logs(["c"], lines=12)]
    assert result.record["phases"][0]["attempts"] == 2 and f"phase p0: w0 processed {2 * ROUNDS} batches" in logged


def test_validations_that_lack_a_members_own_file_say_so_and_start_the_comparison_anew(stage, torch):
    streams = [stream(f"own{n}", name) for n, name in enumerate(MEMBERS)]
    phase = {"rounds": ROUNDS, "streams": streams, "validation": "every_round", "end": {"no_improvement": 3}}
    run = stage.start(phase, data={"path": None}, holds=("p0", 9))
    stage.freeze("w1")
    run.warning_about("fed goes on without w1")
    result = stage.finish()
    curve = result.record["phases"][0]["validation"]["fed"]
    assert [each.get("absent") for each in curve] == [None] * 2 + [["w1"]] * (ROUNDS - 2)
    assert "do not compare with earlier ones" in run.warning_about("lack the own rows of w1")


def test_a_member_that_was_frozen_past_the_end_of_a_run_takes_part_in_the_next_with_other_settings(stage):
    stage.start({"rounds": ROUNDS, "streams": OWN_ROWS}, holds=("p0", 5), patience=600)
    stage.freeze("w1")
    assert stage.finish().record["phases"][0]["absent"] == ["w1"]
    stage.thaw()
    result = stage.start({"rounds": 2, "streams": OWN_ROWS}, group={"min_members": None, "local_epochs": 2}).result()
    assert result.ok and result.record["phases"][0]["workers"]["w1"]["batches"]["done"] == 2 * 2 * 5
