"""Triggers, schedules, clipping, padding, first weights, and what a phase may change."""

import copy
import itertools

import numpy as np
import pytest

from orchestrator.domain.triggers import Progress, Trigger, TriggerInputs
from orchestrator.errors import SpecError
from tests.support import reference
from tests.support.experiments import counts, experiment, one_device, plan_experiment, running, stream, table
from tests.support.workspace import unique_name


@pytest.fixture(scope="module")
def shared(tmp_path_factory, torch):
    models = {
        "mlp": {"type": "classification", "layers": "64,16,10", "optimizer": {"type": "sgd", "lr": 0.1}},
        "wide": {"type": "classification", "layers": "64,20,10"},
        "line": {"type": "approximation", "layers": "2,1", "optimizer": {"lr": 0.05}},
        "words": {"type": "text_classification", "layers": "7,12,2", "vocabulary": 9, "optimizer": {"lr": 0.03}},
    }
    yield from running(tmp_path_factory, one_device(unique_name(), models))


def train(shared, *more, worker="mlp", data=None, **phase):
    result = experiment(
        shared, {"streams": [stream("s1", worker)], **phase}, *more, data={"holdout": 0.2} | (data or {})
    )
    assert result.ok, result.record["error"]
    return result, result.record["phases"][0]


@pytest.mark.parametrize(
    ("trigger", "fired"),
    [
        (Trigger(every_epochs=2), [6, 12]),
        (Trigger(every_iterations=5), [5, 10]),
        (Trigger(max_iterations=11, max_epochs=9), [11, 12]),
        (Trigger(loss_below=0.1), [11, 12]),
        (Trigger(all=(Trigger(every_epochs=1), Trigger(score_above=0.5))), [6, 9, 12]),
        (Trigger(any=(Trigger(every_iterations=7), Trigger(no_improvement=4))), [4, 7, 9]),
    ],
)
def test_a_trigger_fires_when_it_says(trigger, fired):
    moments = itertools.pairwise(Progress(n, n // 3) for n in range(13))
    standings = (TriggerInputs(1 / n, n / 10, n % 5) for n in range(1, 13))
    assert [
        now.iteration for (before, now), x in zip(moments, standings, strict=True) if trigger.fires(before, now, x)
    ] == fired


def test_a_limit_ends_training_exactly_and_sets_the_epochs_that_it_needs(shared):
    assert counts(train(shared, end={"max_iterations": 100})[1]) == 100
    assert counts(train(shared, end={"max_epochs": 2})[1]) == 90
    curve = train(shared, epochs=50, end={"loss_below": 0.3})[1]["epoch_losses"]
    assert curve[-1] < 0.3 <= curve[-2]


def test_no_improvement_goes_by_the_validation_loss(shared):
    _, phase = train(shared, epochs=300, validation="every-epoch", end={"no_improvement": 3}, optimizer={"lr": 0.03})
    losses = [each["loss"] for each in phase["validation"]["mlp"]]
    assert losses.index(min(losses)) == len(losses) - 4 and phase["skipped"]


def test_validation_gives_what_one_process_computes_and_does_not_change_the_training(shared, torch):
    rows = {"streams": [stream("s1", "mlp", rows=[0, 1000])], "data": {"holdout": None}}
    result, phase = train(shared, validation={"every_iterations": 10}, validation_rows=[1500, 1797], **rows)
    module, held = reference.trained(result, "mlp", "mlp"), reference.digits()[1500:]
    assert [each["iteration"] for each in phase["validation"]["mlp"]] == [10, 20, 30, 32]
    top5 = (module(held[:, :-1]).topk(5).indices == held[:, -1:]).any(dim=1).float().mean().item()
    expected = {"loss": reference.loss(module, held).item(), "accuracy": reference.accuracy(module, held), "top5": top5}
    last = phase["validation"]["mlp"][-1]
    assert {key: last[key] for key in expected} == pytest.approx(expected, rel=1e-5)
    assert (last["epoch"], last["round"], last["bytes"]) == (1, None, None)
    assert reference.distance(module, reference.trained(train(shared, **rows)[0], "mlp", "mlp")) == 0

    x = np.random.default_rng(0).normal(size=(400, 2))
    shared.write("line.csv", table(x, x @ [3, -1] + np.resize([0.5, -0.5], 400)))
    _, phase = train(shared, worker="line", data={"path": "line.csv"}, epochs=20, validation="every_epoch")
    assert phase["validation"]["line"][-1]["mae"] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    ("schedule", "name", "options"),
    [
        ({"type": "step", "every": 0.25, "factor": 0.5}, "StepLR", {"step_size": 5, "gamma": 0.5}),
        ({"type": "exponential", "factor": 0.1}, "ExponentialLR", {"gamma": 0.1 ** (1 / 20)}),
        ({"type": "cosine", "final": 0.01}, "CosineAnnealingLR", {"T_max": 20, "eta_min": 0.01}),
        ("linear", "LinearLR", {"start_factor": 1, "end_factor": 0, "total_iters": 20}),
        ({"warmup": 4}, "LinearLR", {"start_factor": 0.25, "total_iters": 3}),
    ],
)
def test_schedules_and_clipping_to_a_range_match_pytorchs(shared, torch, schedule, name, options):
    own = {"type": "sgd", "lr": 0.2, "schedule": schedule, "clip_range": [-0.02, 0.05]}
    phase = {"streams": [stream("s1", "mlp", rows=[0, 640])], "optimizer": own}
    result, _ = train(shared, data={"holdout": None, "shuffle": False}, **phase)
    module = reference.untrained(result, "mlp", "mlp")
    optimizer = torch.optim.SGD(module.parameters(), lr=0.2)
    optimizer.register_step_pre_hook(
        lambda *_: [each.grad.clamp_(-0.02, 0.05) for each in module.parameters()] and None
    )
    scheduler = getattr(torch.optim.lr_scheduler, name)(optimizer, **options)
    for batch in reference.digits()[:640].split(32):
        reference.train(module, [batch], optimizer)
        scheduler.step()
    assert reference.distance(module, reference.trained(result, "mlp", "mlp")) < 1e-5


def test_rows_of_unequal_length_are_padded(shared):
    random_state = np.random.default_rng(0)
    rows = [random_state.integers(1, 9, random_state.integers(1, 8)).tolist() for _ in range(600)]
    labels = ["high" if row[-1] > 4 else "low" for row in rows]
    shared.write(
        "ragged.csv",
        "tokens,kind\n" + "".join(f"{','.join(map(str, x))},{y}\n" for x, y in zip(rows, labels, strict=True)),
    )
    shared.write(
        "even.csv",
        "".join(f"{'0,' * (7 - len(x))}{','.join(map(str, x))},{y}\n" for x, y in zip(rows, labels, strict=True)),
    )
    padded, even = (
        train(shared, worker="words", epochs=4, data=data)[1]
        for data in ({"path": "ragged.csv", "pad": True}, {"path": "even.csv"})
    )
    assert padded["epoch_losses"] == even["epoch_losses"] and padded["accuracy"] > 0.95
    with pytest.raises(SpecError, match=r"ragged\.csv:\d+: this row has 7 features, and rows are padded to 6"):
        train(shared, worker="words", data={"path": "ragged.csv", "pad": {"length": 6}})


def test_a_phase_may_change_the_data_loss_and_optimizer_and_keeps_the_weights(shared, torch):
    rows = reference.digits()
    odd = rows[rows[:, -1] % 2 == 1][:320]  # so it lacks half of the classes
    shared.write("odd.csv", table(odd.numpy()))
    second = {"data": {"path": "odd.csv", "shuffle": False}, "loss": "mse", "optimizer": {"type": "sgd", "lr": 2}}
    module = reference.trained(train(shared)[0], "mlp", "mlp")
    result, _ = train(shared, {"streams": [stream("s1", "mlp")], **second})

    def squared(module, batch):
        return (module(batch[:, :-1]) - torch.eye(10)[batch[:, -1].long()]).square().mean()

    reference.train(module, odd.split(32), torch.optim.SGD(module.parameters(), lr=2), squared)
    assert reference.distance(module, reference.trained(result, "mlp", "mlp")) < 1e-5


def test_first_weights_come_from_a_file_a_checkpoint_or_a_run_and_a_misfit_is_named(shared):
    scoring = {"type": "prediction", "streams": [stream("s1", "mlp")]}
    earlier, _ = train(shared, scoring, epochs=2, checkpoint="every_epoch")
    pids, models = shared.pids(), copy.deepcopy(shared.spec["models"])
    try:
        for name in ("", "weights/mlp.safetensors", "checkpoints/p0/mlp/00000090.safetensors"):
            shared.spec["models"]["mlp"]["weights"] = str(earlier.folder / name)
            [again] = experiment(shared, scoring, data={"holdout": 0.2}).record["phases"]
            assert again["loss"] == earlier.record["phases"][1]["loss"]
        shared.spec["models"]["wide"]["weights"] = str(earlier.folder)
        error = experiment(shared, {"streams": [stream("s1", "wide")]}).record["error"]
        assert "body.dense1.weight is [16, 64] there, and [20, 64] in the model" in error
        shared.spec["models"]["wide"]["weights"] = "digits.csv"
        with pytest.raises(SpecError, match=r"models\.wide\.weights: .* not a whole safetensors file"):
            shared.save().project().run()
    finally:
        shared.spec["models"] = models
    assert shared.save().pids() == pids


@pytest.mark.parametrize("name", ["xavier_uniform", "kaiming_normal", "zeros"])
def test_a_named_initializer_draws_the_weights(torch, name):
    from orchestrator.runtime.learning.initial import draw

    draw(layer := torch.nn.Linear(400, 200), name)
    spread = {"xavier_uniform": (2 / 600) ** 0.5, "kaiming_normal": (2 / 400) ** 0.5, "zeros": 0}[name]
    assert layer.weight.std().item() == pytest.approx(spread, rel=0.02) and not layer.bias.any()


@pytest.mark.parametrize(
    ("phase", "message"),
    [
        ({"validation": "every_epoch"}, "no rows are held out"),
        ({"validation_rows": [0, 100]}, "those from 0 to 100 are for validation"),
        ({"end": {"loss_below": 0.1}}, "might never fire"),
        ({"end": {"any": [{"max_epoch": 1}]}}, "did you mean 'max_epochs'"),
        ({"checkpoint": "often"}, "not a trigger"),
        ({"type": "prediction", "checkpoint": "every_epoch"}, "for training phases"),
        ({"optimizer": {"type": "quasi_newton", "clip_norm": 1}}, "finds its own step"),
    ],
)
def test_controls_that_cannot_work_are_refused(workspace, phase, message):
    workspace.with_digits(one_device("n", {"m": {"type": "classification", "layers": "64,10"}}))
    with pytest.raises(SpecError, match=message):
        plan_experiment(workspace, {"streams": [stream("s1", "m")]} | phase).project().compile(workspace.folder)
