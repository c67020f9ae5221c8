"""Copies of a generated dense model that train side by side, each on its own batches.

A small model's step is mostly overhead, which the copies share. A large model's is mostly the writing and reading of
its gradient, which plain SGD can do without. The result is that of `Learner.train` on each copy, to rounding.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from orchestrator.domain.tensor_names import BODY
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.generated_module import parts_of
from orchestrator.runtime.learning.learner import Learner
from orchestrator.runtime.optimizers.first_order import Tensors

STACK_BYTES = 4 << 20  # of weights. More would fall out of the processor's cache between two steps.


def can_stack(learner: Learner) -> bool:
    """Whether the weights are all that a copy has of its own, and all are those of dense layers."""
    model, optimizer = learner.model, learner.model.optimizer
    weighted = [part for part in learner.module.modules() if any(True for _ in part.parameters(recurse=False))]
    is_dense = learner.is_fixed and all(type(part) is nn.Linear for part in weighted) and not model.detector
    is_stateless = optimizer.type in ("sgd", "gradient_descent") and not optimizer.momentum
    is_plain = optimizer.is_uniform and not optimizer.clip_norm and not model.loss.is_own
    return is_dense and is_stateless and is_plain and model.epochs_per_batch == 1


def most_copies(learner: Learner) -> int:
    return max(1, STACK_BYTES // sum(each.nbytes for each in learner.parameters().values()))


class Lesson(NamedTuple):
    """One step of one copy."""

    batch: Batch
    lr: float
    epoch: int
    turn: int


class Outcome(NamedTuple):
    """Of a step that neighbouring copies took together, from before the step."""

    copies: range
    lesson: Lesson  # the first one's, with the rows of all of them, one copy's after another's
    raw: Tensor
    loss: float  # the mean of their losses


class _Dense(NamedTuple):
    """A layer in a step. Each tensor has the copies along its first axis."""

    name: str
    weight: Tensor
    bias: Tensor
    inputs: Tensor
    outputs: Tensor


class Stack:
    def __init__(self, learner: Learner, weights: Tensors, count: int) -> None:
        """All `count` copies start from `weights`. The learner's own module stays as it is."""
        self._learner, self._first = learner, weights
        self._layers = [(BODY + name, part) for name, part in parts_of(learner.module).body.named_children()]
        self.weights = {name: torch.stack([weights[name]] * count) for name in learner.parameters()}
        model, optimizer = learner.model, learner.model.optimizer
        self._alters_gradients = any(
            (model.l1, model.l2, learner.proximal, optimizer.weight_decay, optimizer.clip_range)
        )

    def train(self, lessons: Sequence[Iterable[Lesson]]) -> Iterator[Outcome]:
        """Neighbours step together where their batches are of one size, so sort the copies by their rows."""
        for abreast in itertools.zip_longest(*lessons):
            first = 0
            for kind, alike in itertools.groupby(abreast, key=_kind):
                together = list(alike)
                copies = range(first, first + len(together))
                first = copies.stop
                if kind:
                    yield self._step(copies, together)

    def differences(self) -> Tensor:
        """A row for each copy: the first weights minus its own, in the order of the parameters."""
        return torch.cat([(self._first[name] - own).flatten(1) for name, own in self.weights.items()], dim=1)

    def _step(self, copies: range, lessons: list[Lesson]) -> Outcome:
        batch, lr = _joined([each.batch for each in lessons]), lessons[0].lr
        raw, layers = self._forward(copies, batch.features)
        loss = self._learner.objective.loss(raw, batch)
        # The gradient that each copy needs is that of the sum of all their losses.
        total = loss if self._learner.model.loss.sums_over_rows else loss * len(copies)
        slopes = torch.autograd.grad(total, [layer.outputs for layer in layers])
        with torch.no_grad():
            if self._alters_gradients:
                self._step_by_optimizer(layers, slopes, lr)
            else:
                for layer, slope in zip(layers, slopes, strict=True):
                    layer.weight.baddbmm_(slope.mT, layer.inputs, alpha=-lr)
                    layer.bias.sub_(slope.sum(dim=1), alpha=lr)
        return Outcome(copies, lessons[0]._replace(batch=batch), raw.detach(), total.item() / len(copies))

    def _forward(self, copies: range, rows: Tensor) -> tuple[Tensor, list[_Dense]]:
        """Layers without weights treat each row alone, so they take all copies' rows as one batch."""
        layers = []
        for name, part in self._layers:
            if not isinstance(part, nn.Linear):
                rows = part(rows)
                continue
            weight = self.weights[f"{name}.weight"][copies.start : copies.stop]
            bias = self.weights[f"{name}.bias"][copies.start : copies.stop]
            inputs = rows.reshape(len(copies), -1, part.in_features)
            outputs = torch.baddbmm(bias.unsqueeze(1), inputs, weight.mT).requires_grad_()
            layers.append(_Dense(name, weight, bias, inputs, outputs))
            rows = outputs.flatten(0, 1)
        return rows, layers

    def _step_by_optimizer(self, layers: list[_Dense], slopes: Sequence[Tensor], lr: float) -> None:
        """All that it does to a gradient goes number by number, so it need not tell the copies apart."""
        weights: Tensors = {}
        gradients: Tensors = {}
        for layer, slope in zip(layers, slopes, strict=True):
            weights |= {f"{layer.name}.weight": layer.weight, f"{layer.name}.bias": layer.bias}
            gradients |= {f"{layer.name}.weight": slope.mT @ layer.inputs, f"{layer.name}.bias": slope.sum(dim=1)}
        for name, gradient in gradients.items():
            self._learner.add_proximal_term(name, weights[name], gradient)
        self._learner.updater.step(weights, gradients, lr)


def _kind(lesson: Lesson | None) -> tuple[int, float, int] | None:
    """What lessons must share to be taken together."""
    return (lesson.batch.features.shape[0], lesson.lr, lesson.epoch) if lesson else None


def _joined(batches: list[Batch]) -> Batch:
    features, labels = zip(*batches, strict=True)
    return Batch(torch.cat(features), torch.cat(labels))
