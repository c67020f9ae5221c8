"""Members with unequal and unlike rows: each counts in proportion, up to the last step."""

import numpy as np
import pytest

from orchestrator.errors import SpecError
from tests.support.experiments import counts, experiment, one_device, plan_experiment, running, stream, table
from tests.support.workspace import unique_name

CODE = """
import time, torch

class Level(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.level = torch.nn.Parameter(torch.zeros(1))

    def forward(self, x):
        return self.level.expand(len(x), 1)

class NormedLevel(Level):
    def __init__(self):
        super().__init__()
        self.unused = torch.nn.BatchNorm1d(1, affine=False)

class SlowSecond:
    def preprocess(self, batch):
        time.sleep(0.01 * self.context.index * self.context.is_training)
        return batch

class ByHand:
    def train(self, context):
        context.create("level", [0.0])
        for batch in context.reader:
            context.push("level", 0.0005 * (batch.labels - context.pull("level")).sum().reshape(1))
            context.advance()

class ByEpoch:
    def train(self, context):
        context.create("level", [0.0])
        for epoch in context.epochs():
            for batch in epoch:
                context.push("level", 0.0005 * (batch.labels - context.pull("level")).sum().reshape(1))
                if context.config["per_batch"]:
                    context.advance()
            if not context.config["per_batch"]:
                context.advance()

class Steady:
    def preprocess(self, batch):
        time.sleep(0.01)
        return batch

class Seen:
    def train(self, context):
        rows, batches = set(), set()
        for batch in context.reader:
            rows.update(batch.features[:, 0].tolist())
            batches.add(frozenset(batch.features[:, 0].tolist()))
            context.step(batch)
        context.set_counter("rows", len(rows))
        context.set_counter("sum", sum(rows))
        context.set_counter("batches", len(batches))
"""
SERVED = {sync: {"strategy": "parameter_server", "sync": sync} for sync in ("bsp", "ssp", "async")}
LEVELS = SERVED | {"ring": {"strategy": "allreduce"}}
SLOW = {"slow_async": SERVED["async"], "slow_bsp": SERVED["bsp"] | {"stragglers": {"drop": 0.5}}}
SLOW["slow_fed"] = {"strategy": "fedavg", "every": 2, "stragglers": {"drop": 0.5}}
BY_HAND = {f"hand_{sync}": group for sync, group in SERVED.items()}
SKEWED = {"fed": {"strategy": "fedavg"}, "part": {"strategy": "fedavg", "fraction": 0.6}, "sync": SERVED["bsp"]}


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    level = {"type": "approximation", "factory": "mine:Level", "optimizer": {"type": "sgd", "lr": 0.01}}
    models = {
        "level": level,
        "normed": level | {"factory": "mine:NormedLevel", "optimizer": {"type": "sgd", "lr": 0.002}},
        "slow": level | {"task": "mine:SlowSecond"},
        "hand": {"task": "mine:ByHand"},
        "by_epoch": {"task": "mine:ByEpoch", "config": {"per_batch": False}},
        "by_batch": {"task": "mine:ByEpoch", "config": {"per_batch": True}},
        "steady": level | {"task": "mine:Steady"},
        "seen": level | {"task": "mine:Seen"},
        "mlp": {"type": "classification", "layers": [64, 32, 10], "optimizer": {"type": "sgd", "lr": 0.1}},
    }
    kinds = [(LEVELS, "level", 2), (SLOW, "slow", 2), (BY_HAND, "hand", 2), (SKEWED, "mlp", 5)]
    kinds.append(({"normed_bsp": SERVED["bsp"], "normed_ring": LEVELS["ring"]}, "normed", 2))
    kinds.append(({"seen": {"strategy": "fedavg"}}, "seen", 3))
    kinds += [({name: SERVED["bsp"]}, name, 2) for name in ("by_epoch", "by_batch")]
    kinds.append(({"steady": {"strategy": "fedavg", "stragglers": True}}, "steady", 5))
    kinds.append(({"resting": {"strategy": "fedavg", "stragglers": True, "fraction": 0.5}}, "steady", 4))
    workers, groups = {}, {}
    for settings, model, size in kinds:
        for name, group in settings.items():
            groups[name] = group | {"members": [f"{name}_{n}" for n in range(size)]}
            workers |= dict.fromkeys(groups[name]["members"], model)
    spec = one_device(unique_name(), models, workers, groups=groups, network="trusted")
    spec["sources"] = {f"s{n}": {"device": "box"} for n in range(5)}
    # The first 1,800 rows are 1 and the last 200 are 11, so their mean is 2.
    levels = table(np.arange(2000), np.where(np.arange(2000) < 1800, 1, 11))
    yield from running(tmp_path_factory, spec, {"mine.py": CODE, "levels.csv": levels})


def level_after(shared, group, rows=((0, 1800), (1800, 2000)), batch_size=32, **phase):
    from safetensors.torch import load_file

    streams = [stream(f"s{n}", f"{group}_{n}", rows=list(own)) for n, own in enumerate(rows)]
    phase = {"streams": streams, "epochs": 8} | phase
    result = experiment(shared, phase, data={"path": "levels.csv"}, type="regression", batch_size=batch_size)
    assert result.ok, result.error
    [level] = (x for name, x in load_file(result.folder / f"weights/{group}.safetensors").items() if "level" in name)
    return level.item(), result.record["phases"][0]


@pytest.mark.parametrize("group", [*LEVELS, *BY_HAND])
def test_a_small_members_rows_count_as_much_as_a_large_ones(shared, group):
    level, phase = level_after(shared, group)
    assert level == pytest.approx(2, abs=0.25)
    assert counts(phase) == 8 * (57 + 7)


@pytest.mark.parametrize("group", LEVELS)
def test_a_member_with_less_than_a_batch_does_not_get_a_whole_step(shared, group):
    level, _ = level_after(shared, group, rows=((0, 640), (1998, 2000)), epochs=25)
    assert level == pytest.approx((640 + 2 * 11) / 642, abs=0.012)


@pytest.mark.parametrize("group", ["normed_bsp", "normed_ring"])
def test_rows_count_in_proportion_though_a_batch_norm_needs_eight_at_a_time(shared, group):
    assert level_after(shared, group, batch_size=10)[0] == pytest.approx(2, abs=0.05)


def test_checkpoints_do_not_change_when_a_task_sits_out(shared):
    plain = level_after(shared, "hand_bsp", epochs=2)[0]
    for period in (1, 4, 9):
        assert level_after(shared, "hand_bsp", epochs=2, checkpoint={"every_iterations": period})[0] == plain


def test_a_task_that_advances_by_epoch_counts_its_own_iterations(shared):
    _, phase = level_after(shared, "by_epoch", end={"max_iterations": 5})
    assert [counts(worker) for worker in phase["workers"].values()] == [5 * 57, 5 * 7]


@pytest.mark.parametrize("group", ["by_epoch", "by_batch"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_checks_do_not_change_a_task_that_reads_by_epoch(shared, group, is_shared):
    streams = {"streams": [stream("s0", group, rows=[560, 2000])]} if is_shared else {}  # 45 batches for two
    plain = level_after(shared, group, epochs=3, **streams)[0]
    for trigger in ("every_epoch", {"every_iterations": 2}):
        assert level_after(shared, group, epochs=3, checkpoint=trigger, **streams)[0] == plain


def test_a_member_is_no_straggler_for_having_more_rows(shared):
    rows = [(0, 1000), *((1000 + 100 * n, 1100 + 100 * n) for n in range(4))]
    assert counts(level_after(shared, "steady", rows)[1]["workers"]["steady_0"]) > 0.75 * 8 * 32


def test_a_member_that_rests_skips_nothing(shared):
    _, phase = level_after(shared, "resting", [(300 * n, 300 * n + 300) for n in range(4)], epochs=4)
    assert phase["skipped"] <= 40 * phase["dropped"]


def test_under_async_a_slow_member_does_not_end_the_training_alone(shared):
    level, phase = level_after(shared, "slow_async", rows=((1600, 1800), (1800, 2000)), epochs=40)
    assert level == pytest.approx(6, abs=0.75) and counts(phase) == phase["planned"]


@pytest.mark.parametrize("group", ["slow_bsp", "slow_fed"])
def test_a_straggler_with_rows_of_its_own_skips_the_rounds_that_it_missed(shared, group):
    level, phase = level_after(shared, group, rows=((1600, 1800), (1800, 2000)), epochs=40)
    assert level < 6.5 and phase["dropped"]
    fast, slow = (counts(phase["workers"][f"{group}_{n}"]) for n in range(2))
    assert slow < fast and fast + slow + phase["skipped"] == 560


@pytest.mark.parametrize("group", SKEWED)
def test_training_on_skewed_classes_does_not_collapse_at_its_end(shared, group):
    streams = [stream(f"s{n}", f"{group}_{n}") for n in range(5)]
    phase = {"streams": streams, "epochs": 30, "split": {"dirichlet": 0.1}, "validation": "every_epoch"}
    result = experiment(shared, phase, data={"holdout": 0.2}, seed=1)
    curve = [each["accuracy"] for each in result.record["phases"][0]["validation"][group]]
    assert curve[-1] > max(0.85, max(curve) - 0.04)


def test_a_member_keeps_its_share_of_one_source_and_gets_fresh_batches_in_each_epoch(shared):
    phase = {"streams": [stream("s0", "seen", rows=[0, 481])], "epochs": 15}
    workers = experiment(shared, phase, data={"path": "levels.csv"}).record["phases"][0]["workers"].values()
    seen = [worker["counters"] for worker in workers]
    assert [each["rows"] for each in seen] == [160, 160, 161] and sum(each["sum"] for each in seen) == sum(range(481))
    assert [each["batches"] for each in seen[:2]] == [5 * 15] * 2


def test_a_limit_of_iterations_gives_every_stream_of_a_group_the_same_epochs(shared):
    _, phase = level_after(shared, "bsp", epochs=None, end={"max_iterations": 114})
    assert [worker["samples"] for worker in phase["workers"].values()] == [2 * 1800, 2 * 200]


def test_stragglers_is_refused_where_it_could_do_nothing(workspace):
    groups = {"g": SERVED["async"] | {"members": ["a", "b"], "stragglers": True}}
    spec = one_device("n", {"m": {"type": "classification", "layers": "64,10"}}, {"a": "m", "b": "m"}, groups=groups)
    plan_experiment(workspace.with_digits(spec), {"streams": [stream("s1", "a"), stream("s2", "b")]})
    with pytest.raises(SpecError, match="only hands batches to others"):
        workspace.project().compile(workspace.folder / "out")
