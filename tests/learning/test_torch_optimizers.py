"""Every class of `torch.optim`, parameter groups and users' own losses, against plain PyTorch in this process."""

import copy
import inspect

import numpy as np
import pytest

from orchestrator.domain import codes
from orchestrator.errors import SpecError
from tests.support.experiments import table
from tests.support.specs import resolve

X = np.random.default_rng(0).normal(size=(60, 4))
CLASSES, VALUES = table(X, (X[:, 0] > X[:, 1]) + 0 + (X[:, 0] > 1)), table(X, 50 + 10 * X[:, 0] * X[:, 1])
MODEL = {"type": "classification", "layers": [4, {"size": 6, "function": "tanh"}, 3]}
CLASS_OF = {name: kind.torch_class for name, kind in codes.OPTIMIZERS.items() if kind.torch_class}


def train_both(torch, learner, rows, optimizers_of, loss_of=None):
    """Half way, ours goes on from its saved state."""
    from orchestrator.runtime.learning.serialization import from_file, to_file
    from orchestrator.runtime.optimizers.updater import Updater

    plain, start = copy.deepcopy(learner.module), copy.deepcopy(learner.module)
    optimizers = optimizers_of(plain)
    loss_of = loss_of or (lambda outputs, labels: torch.nn.functional.cross_entropy(outputs, labels.flatten().long()))
    for step in range(6):
        batch = rows.rows(slice(10 * step, 10 * step + 10))

        def closure(batch=batch):
            plain.zero_grad()
            loss = loss_of(plain.body(batch.features), batch.labels)
            loss.backward()
            return loss

        for optimizer in optimizers:
            if not isinstance(optimizer, torch.optim.LBFGS) and optimizer is optimizers[0]:
                closure()
            optimizer.step(closure if isinstance(optimizer, torch.optim.LBFGS) else None)
        if step == 3:
            saved, learner.updater = to_file(learner.updater.state()), Updater(learner.model.optimizer)
            learner.updater.restore(from_file(saved), "cpu")
        learner.train(batch)
    torch.testing.assert_close(learner.module.state_dict(), plain.state_dict(), atol=2e-6, rtol=1e-5)
    assert (plain.body.dense1.weight - start.body.dense1.weight).abs().max() > 1e-4


def test_the_table_has_every_class_and_every_argument_that_decides_a_result(torch):
    classes = {name for name in torch.optim.__all__ if inspect.isclass(getattr(torch.optim, name))} - {"Optimizer"}
    assert set(CLASS_OF.values()) == classes
    renamed = {"beta1": "betas", "beta2": "betas", "iterations": "max_iter", "history": "history_size"}
    for name, class_name in CLASS_OF.items():
        taken = inspect.signature(getattr(torch.optim, class_name)).parameters.keys()
        taken -= {"params", "foreach", "fused", "capturable", "differentiable", "maximize"}
        taken -= {"decoupled_weight_decay"} if name == "adam" else set()  # That is adamw.
        kind = codes.OPTIMIZERS[name]
        assert {renamed.get(key, key) for key in kind.defaults} | set(kind.more) == taken, name


@pytest.mark.parametrize("name", sorted(set(CLASS_OF.values()) - {"Muon", "SparseAdam", "LBFGS", "SGD"}))
def test_a_class_by_its_name_alone_has_pytorchs_defaults(learn, torch, name):
    learner, rows = learn(MODEL | {"optimizer": name}, CLASSES)
    train_both(torch, learner, rows, lambda plain: [getattr(torch.optim, name)(plain.parameters())])


@pytest.mark.parametrize(
    ("name", "keys", "keywords"),
    [
        ("RMSprop", {"momentum": 0.5, "args": {"centered": True}}, {"momentum": 0.5, "centered": True}),
        ("Adam", {"beta1": 0.5, "args": {"amsgrad": True}}, {"betas": (0.5, 0.999), "amsgrad": True}),
        ("SGD", {"momentum": 0.9, "args": {"dampening": 0.3}}, {"momentum": 0.9, "dampening": 0.3}),
        ("Rprop", {"args": {"etas": [0.3, 1.5]}}, {"etas": (0.3, 1.5)}),
        ("LBFGS", {"iterations": 2, "history": 3}, {"max_iter": 2, "history_size": 3}),
    ],
)
def test_arguments_reach_the_class(learn, torch, name, keys, keywords):
    learner, rows = learn(MODEL | {"optimizer": {"type": f"torch.optim.{name}", "lr": 0.02, **keys}}, CLASSES)
    train_both(torch, learner, rows, lambda plain: [getattr(torch.optim, name)(plain.parameters(), 0.02, **keywords)])


def test_each_parameter_goes_to_the_first_group_that_matches(learn, torch):
    groups = [{"params": "dense1.weight", "type": "muon"}, {"params": ["*.bias"], "weight_decay": 0, "lr": 0.1}]
    settings = {"type": "adamw", "lr": 0.01, "eps": 1e-3, "weight_decay": 0.5, "param_groups": groups}

    def optimizers_of(plain):
        first, second = plain.body.dense1, plain.body.dense2
        rest = [{"params": [first.bias, second.bias], "weight_decay": 0, "lr": 0.1}, {"params": [second.weight]}]
        return [torch.optim.Muon([first.weight]), torch.optim.AdamW(rest, lr=0.01, eps=1e-3, weight_decay=0.5)]

    train_both(torch, *learn(MODEL | {"optimizer": settings}, CLASSES), optimizers_of)


def test_sparse_adam_leaves_the_rows_that_a_batch_did_not_use(torch):
    from orchestrator.domain.model import Optimizer
    from orchestrator.runtime.optimizers.updater import Updater

    plain = torch.nn.Embedding(9, 3, sparse=True)
    ours, optimizer = plain.weight.detach().clone(), torch.optim.SparseAdam(plain.parameters())
    updater = Updater(Optimizer.of("sparse_adam"))
    for tokens in ([1, 2, 2], [2, 5], [7], [1]):
        optimizer.zero_grad()
        plain(torch.tensor(tokens)).square().sum().backward()
        saved, updater = updater.state(), Updater(Optimizer.of("sparse_adam"))
        updater.restore(saved, "cpu")
        updater.step({"w": ours}, {"w": plain.weight.grad.to_dense()}, 0.001)
        optimizer.step()
    torch.testing.assert_close(ours, plain.weight.detach(), atol=1e-7, rtol=0)


def test_pytorchs_own_losses_get_logits_and_class_indexes(learn, torch):
    loss = {"type": "torch.nn:CrossEntropyLoss", "args": {"weight": [1, 5, 2], "label_smoothing": 0.1}}
    plain = torch.nn.CrossEntropyLoss(torch.tensor([1.0, 5, 2]), label_smoothing=0.1)
    train_both(
        torch,
        *learn(MODEL | {"loss": loss, "optimizer": "sgd"}, CLASSES),
        lambda module: [torch.optim.SGD(module.parameters(), 0.01)],
        lambda outputs, labels: plain(outputs, labels.flatten().long()),
    )


def test_a_loss_on_values_gets_them_scaled_as_the_outputs_are(learn, torch):
    loss = {"type": "torch.nn.functional:huber_loss", "args": {"delta": 0.3}}
    learner, rows = learn({"type": "approximation", "layers": "4,6,1", "loss": loss, "optimizer": "sgd"}, VALUES)
    mean, spread = rows.labels.mean(), rows.labels.std(correction=0)
    train_both(
        torch,
        learner,
        rows,
        lambda module: [torch.optim.SGD(module.parameters(), 0.01)],
        lambda outputs, labels: torch.nn.functional.huber_loss(
            outputs, (labels.view(-1, 1) - mean) / spread, delta=0.3
        ),
    )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"optimizer": {"type": "rmsprop", "alpha": 0.9}}, "`alpha` belongs under `args`"),
        ({"optimizer": {"betas": [0.9, 0.99]}}, "`beta1` and `beta2`"),
        ({"optimizer": {"type": "adagrad", "args": {"alpha": 0.9}}}, "under `args` lr_decay"),
        ({"optimizer": {"type": "rprop", "schedule": "cosine"}}, "only its first step"),
        ({"optimizer": {"param_groups": [{"params": "*", "momentum": 0.9}]}}, "adam takes no momentum"),
        ({"optimizer": {"param_groups": [{"params": "*", "type": "lbfgs"}]}}, "all parameters at once"),
        ({"optimizer": {"type": "lbfgs", "param_groups": [{"params": "*"}]}}, "finds its own step"),
        ({"loss": "huber"}, "torch.nn:HuberLoss"),
        ({"loss": "losses:focal"}, "no losses.py"),
        ({"loss": {"type": "mse", "args": {"delta": 1}}}, "mse takes none"),
        ({"loss": {"type": "torch.nn:MSELoss", "args": {"reduction": "sum"}}}, "as means"),
    ],
)
def test_a_setting_that_could_not_act_is_refused(workspace, keys, words):
    with pytest.raises(SpecError) as caught:
        resolve(workspace, MODEL | keys)
    [problem] = caught.value.problems
    assert words in f"{problem.cause} {problem.fix}"
