"""Every layer, loss and optimizer in the tables, with the workers' own code in this process."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings

from orchestrator.domain import codes
from orchestrator.errors import SpecError
from tests.support import reference
from tests.support.drawn import models, reuses_folder
from tests.support.experiments import table
from tests.support.fast import examples
from tests.support.specs import resolve

X = np.random.default_rng(0).uniform(1, 3, (240, 4))
CLASSES = table(X, (X[:, 0] > X[:, 1]) + 0 + (X[:, 0] > X[:, 1] + 0.8))
VALUES = table(X, 50 + 10 * X[:, 0] * X[:, 1])


def improvement(learner, rows, steps, last=1):
    """The lowest loss of the `last` steps, as a share of the first."""
    before = learner.evaluate(rows)[0]
    losses = []
    for step in range(1, steps + 1):
        learner.train(rows)
        if step > steps - last:
            losses.append(learner.evaluate(rows)[0])
    return min(losses) / before


@settings(reuses_folder, max_examples=examples(150))
@given(models)
def test_pytorch_agrees_with_every_inferred_shape_and_count(workspace, torch, spec):
    from orchestrator.compiler.output.torch_module import generate_module

    try:
        model = resolve(workspace, spec)
    except SpecError:
        return
    code = {}
    exec(generate_module(model), code)
    module = code["Model"]()
    assert module(torch.rand(3, 36)).shape == (3, model.outputs)
    assert sum(parameter.numel() for parameter in module.parameters()) == model.parameters


# Each at -3, 0.5 and 4.
ACTIVATED = {
    "threshold": [0, 1, 1],
    "sign": [-1, 1, 1],
    "logistic": [0.0474, 0.6225, 0.9820],
    "tanh": [-0.9951, 0.4621, 0.9993],
    "linear": [-3, 0.5, 4],
    "relu": [0, 0.5, 4],
    "elu": [-0.9502, 0.5, 4],
    "selu": [-1.6706, 0.5254, 4.2028],
    "softplus": [0.0486, 0.9741, 4.0181],
    "softsign": [-0.75, 0.3333, 0.8],
    "hard_sigmoid": [0, 0.5833, 1],
}


@pytest.mark.parametrize("function", codes.ACTIVATIONS)
def test_an_activation_is_what_it_is_named_and_can_be_learnt_through(learn, torch, function):
    model = {"type": "classification", "layers": [4, {"size": 12, "function": function}, 3], "optimizer": {"lr": 0.05}}
    learner, rows = learn(model, CLASSES)
    applied = learner.module.body[2:-1](torch.tensor([-3, 0.5, 4]))
    assert applied.tolist() == pytest.approx(ACTIVATED[function], abs=1e-4)
    assert improvement(learner, rows, 80) < 0.3


@pytest.mark.parametrize("scaler", codes.SCALERS)
def test_a_scaler_scales_and_its_unscaler_undoes_it(learn, torch, scaler):
    layers = [{"size": 4, "function": scaler}, 4, {"type": "unscaling", "function": scaler}]
    learner, rows = learn({"type": "autoencoder", "layers": layers}, table(X))
    expected = {
        "none": X,
        "min_max": (X - X.min(0)) / np.ptp(X, axis=0),
        "mean_std": (X - X.mean(0)) / X.std(0),
        "std": X / X.std(0),
        "log": np.log(X),
    }[scaler]
    scaled = learner.module.body[:-1](rows.features)
    assert scaled.numpy() == pytest.approx(expected, abs=1e-4)
    assert learner.module.head(scaled).numpy() == pytest.approx(X, abs=1e-4)


@pytest.mark.parametrize(("function", "expected"), [("none", [1, 2, 3, 6]), ("max", [6]), ("average", [3])])
def test_pooling(learn, torch, function, expected):
    learner, _ = learn({"type": "nn", "layers": ["2x2", {"kernel": 2, "function": function}, 3]}, CLASSES)
    assert learner.module.body[:-1](torch.tensor([[1.0, 2, 3, 6]])).tolist() == [expected]


@pytest.mark.parametrize("function", codes.LAYERS["probabilistic"].functions)
def test_a_probabilistic_layer_learns_and_gives_its_kind_of_output(learn, function):
    layers = [{"size": 4, "function": "mean_std"}, 12, {"type": "probabilistic", "size": 3, "function": function}]
    learner, rows = learn({"type": "nn", "layers": layers, "optimizer": {"lr": 0.05}}, CLASSES)
    improvement(learner, rows, 100)
    outputs = learner.module(rows.features).detach().numpy()
    assert (outputs.argmax(axis=1) == rows.labels.numpy()).mean() > 0.9 and 0 <= outputs.min() <= outputs.max() <= 1
    assert (set(outputs.flat) == {0, 1}) == (function in ("binary", "competitive"))
    assert function in ("binary", "logistic") or outputs.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(("bounds", "expected"), [({}, None), ({"bounds": [70, 80]}, [70, 80])])
def test_bounding_keeps_outputs_in_range(learn, torch, bounds, expected):
    learner, rows = learn(
        {"type": "approximation", "layers": [4, 1, "unscaling", {"type": "bounding", **bounds}]}, VALUES
    )
    outputs = learner.module(torch.cat([rows.features * 1e4, rows.features * -1e4]))
    assert [outputs.min().item(), outputs.max().item()] == (expected or [rows.labels.min(), rows.labels.max()])


@pytest.mark.parametrize("kinds", [["lstm"], ["recurrent"], ["lstm", "recurrent"]])
def test_recurrent_layers_learn(learn, kinds):
    layers = ["4x1", *({"type": kind, "size": 8} for kind in kinds), 3]
    learner, rows = learn({"type": "classification", "layers": layers, "optimizer": {"lr": 0.05}}, CLASSES)
    assert improvement(learner, rows, 80) < 0.2


@pytest.mark.parametrize("loss", codes.LOSSES)
def test_a_loss_is_what_it_is_named_and_falls(learn, loss):
    learner, rows = learn(
        {"type": "classification", "layers": "4,8,3", "loss": loss, "optimizer": {"lr": 0.05}}, CLASSES
    )
    labels = rows.labels.numpy()
    chances, right = learner.module(rows.features).detach().numpy(), np.eye(3)[labels]
    squares = (chances - right) ** 2
    expected = {
        "sse": squares.sum(),
        "mse": squares.mean(),
        "normalized_se": squares.sum() / ((right - right.mean(axis=0)) ** 2).sum(),
        "minkowski": (squares**0.75).mean(),
        "weighted_se": np.mean([squares[labels == each].mean() for each in range(3)]),
        "cross_entropy": -np.log(chances[right == 1]).mean(),
    }
    assert learner.evaluate(rows)[0] == pytest.approx(expected[loss], rel=1e-4)
    assert improvement(learner, rows, 80) < 0.25


@pytest.mark.parametrize(
    ("ours", "name", "theirs"),
    [
        ({"type": "gradient_descent", "lr": 0.1, "weight_decay": 0.1}, "SGD", {"lr": 0.1, "weight_decay": 0.1}),
        ({"type": "sgd", "momentum": 0.8, "nesterov": True}, "SGD", {"lr": 0.01, "momentum": 0.8, "nesterov": True}),
        ({"type": "adam", "beta1": 0.5, "eps": 0.01}, "Adam", {"betas": (0.5, 0.999), "eps": 0.01}),
        ({"type": "adam", "weight_decay": 0.3}, "Adam", {"weight_decay": 0.3}),
        ({"type": "adamw", "lr": 0.05, "weight_decay": 0.3}, "AdamW", {"lr": 0.05, "weight_decay": 0.3}),
    ],
)
def test_an_optimizer_matches_pytorchs_with_penalties_and_epochs_per_batch(learn, torch, ours, name, theirs):
    model = {"type": "classification", "layers": "4,8,3", "optimizer": ours, "l1": 0.01, "l2": 0.02}
    learner, rows = learn(model | {"epochs_per_batch": 3}, CLASSES)
    twin = copy.deepcopy(learner.module)

    def penalised(module, batch):
        return reference.loss(module, batch) + sum((0.01 * w.abs() + 0.02 * w**2).sum() for w in module.parameters())

    batches = [batch for batch in torch.column_stack(rows).split(60) for _ in range(3)]
    reference.train(twin, batches, getattr(torch.optim, name)(twin.parameters(), **theirs), penalised)
    for start in range(0, len(X), 60):
        learner.train(rows.rows(slice(start, start + 60)))
    assert reference.distance(twin, learner.module) < 1e-5


@pytest.mark.parametrize(
    "optimizer",
    [
        {"type": "conjugate_gradient", "iterations": 8},
        {"type": "conjugate_gradient", "iterations": 8, "method": "fletcher_reeves"},
        {"type": "quasi_newton", "iterations": 25, "history": 20},
        {"type": "levenberg_marquardt", "iterations": 6},
    ],
)
def test_a_searching_optimizer_solves_least_squares_in_the_steps_that_theory_allows(learn, optimizer):
    """The inputs are left unscaled, so plain descent would need hundreds of steps."""
    targets = X @ [1, -2, 3, 0.5] + 4 + np.sin(7 * X[:, 0])
    learner, rows = learn({"type": "nn", "layers": "4,1", "optimizer": optimizer}, table(X, targets))
    learner.train(rows)
    least = np.linalg.lstsq(np.column_stack([X, np.ones(len(X))]), targets)[1][0] / len(X)
    assert learner.evaluate(rows)[0] == pytest.approx(least, rel=2e-3)


@pytest.mark.parametrize("optimizer", [each for each in codes.OPTIMIZERS if each not in codes.TORCH_OPTIMIZERS])
@pytest.mark.parametrize(("kind", "layers"), [("approximation", "4,24,1"), ("forecasting", "4,5,1")])
def test_every_optimizer_trains_a_network(learn, optimizer, kind, layers):
    is_first_order = "iterations" not in codes.OPTIMIZERS[optimizer].defaults
    settings = {"type": optimizer} | ({"lr": 0.02 if "adam" in optimizer else 0.2} if is_first_order else {})
    learner, rows = learn({"type": kind, "layers": layers, "optimizer": settings}, VALUES)
    # Large first-order steps make the loss spike, at moments that depend on the processor.
    steps, last = (150, 50) if is_first_order else (10, 1)
    assert improvement(learner, rows.rows(slice(100)), steps, last) < 0.3
