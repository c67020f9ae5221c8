"""Copies that train side by side, against a learner that trains each alone."""

import pytest

from orchestrator.compiler.output.torch_module import generate_module
from orchestrator.domain.experiment import Data
from tests.support.specs import resolve

SGD = {"type": "sgd", "lr": 0.1}
CLASSIFIER = {"type": "classification", "layers": [4, 6, 3], "optimizer": SGD}
VALUES = {"type": "approximation", "layers": [4, {"size": 5, "function": "sign"}, 2], "optimizer": SGD}
POOLING = {"type": "pooling", "input": "2x2x1", "kernel": "2x1"}
FIT = {"variance": 3.0, "class_weights": [0.5, 1.0, 2.0], "buffers": {"body.scale.spread": [1.0, 2.0, 3.0, 4.0]}}
# Each copy's batch sizes. They end at different steps, and alike ones are not always neighbours.
SIZES = [[4, 4, 3, 4, 4, 3], [4, 4, 4, 4], [4, 1, 4, 1], [4, 4, 4, 4], [2], [2]]


@pytest.fixture
def new_learner(workspace, torch):
    from orchestrator.runtime.learning.initial import new_module
    from orchestrator.runtime.learning.learner import Learner

    def make(spec):
        model, code = resolve(workspace, spec), {}
        exec(generate_module(model), code)
        classes = () if spec["type"] == "approximation" else ("a", "b", "c")
        data = Data("", 4, 1 if classes else 2, classes, (), None, False)
        return Learner(new_module(code["Model"], model, "0", FIT), model, data, FIT, "cpu")

    return make


@pytest.mark.parametrize(
    ("spec", "proximal"),
    [
        (CLASSIFIER, 0),
        (CLASSIFIER, 0.5),
        (CLASSIFIER | {"l1": 0.01, "l2": 0.1, "optimizer": SGD | {"weight_decay": 0.1, "clip_range": [-0.1, 0.1]}}, 0),
        (CLASSIFIER | {"type": "nn", "layers": [POOLING, 3], "loss": "weighted_se"}, 0),
        (VALUES | {"loss": "sse"}, 0),
        (VALUES | {"loss": "normalized_se"}, 0),
    ],
)
def test_each_copy_gets_the_weights_and_losses_that_it_would_alone(new_learner, torch, spec, proximal):
    from orchestrator.runtime.learning.batch import Batch
    from orchestrator.runtime.learning.stacked import Lesson, Stack, can_stack

    def lesson(copy, place, size):
        labels = torch.randint(3, (size,)) if learner.objective.has_classes else torch.randn(size, 2)
        return Lesson(Batch(torch.randn(size, 4), labels), 0.05 if (copy, place) == (1, 0) else 0.1, 0, place)

    learner = new_learner(spec)
    first = {name: each.detach().clone() for name, each in learner.parameters().items()}
    learner.proximal, learner.anchor = proximal, first
    lessons = [[lesson(copy, *each) for each in enumerate(sizes)] for copy, sizes in enumerate(SIZES)]
    stack = Stack(learner, first, len(SIZES))
    outcomes = list(stack.train(lessons))

    assert can_stack(learner) and len(outcomes) < sum(map(len, SIZES))
    alone = []
    for copy, own in enumerate(lessons):
        learner.module.load_state_dict(first, strict=False)
        alone.append([learner.train(each.batch, each.lr) for each in own])
        torch.testing.assert_close({name: x[copy] for name, x in stack.weights.items()}, learner.parameters())
    for outcome in outcomes:
        losses, raw = zip(*(alone[copy][outcome.lesson.turn] for copy in outcome.copies), strict=True)
        assert outcome.loss == pytest.approx(sum(losses) / len(losses), rel=1e-5)
        torch.testing.assert_close(outcome.raw, torch.cat(raw))


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": "adam"},
        {"optimizer": SGD | {"momentum": 0.5}},
        {"optimizer": SGD | {"clip_norm": 1}},
        {"epochs_per_batch": 2},
        {"type": "nn", "layers": "2x2x1k2x2x1x2,3"},
    ],
)
def test_what_would_mix_the_copies_up_is_not_stacked(new_learner, change):
    from orchestrator.runtime.learning.stacked import can_stack

    assert not can_stack(new_learner(CLASSIFIER | change))
