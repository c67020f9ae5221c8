"""A model with its parameters in one flat buffer, which makes a step, and a transfer of weights, a single operation."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from orchestrator.formats.flow import Data
from orchestrator.formats.model import Model
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.training.batch import Batch
from orchestrator.runtime.training.objective import Objective
from orchestrator.runtime.training.updater import Updater

_FITTED = ("body.scale.", "head.")  # buffers that come from the data, and are the same for all
_JACOBIAN_ROWS = 32


class Learner:
    def __init__(self, module: torch.nn.Module, model: Model, data: Data, fit: dict[str, Any], device: str) -> None:
        self.module, self.device, self.model = module.to(device, torch.float32), device, model
        self.objective = Objective(module, model, data, fit)
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not self._parameters:
            raise RuntimeFault(f"the model {model.name} has no parameter to train. Check what makes it.")
        # Running statistics, such as a batch norm's, are averaged with the weights.
        moving = [x for name, x in module.named_buffers() if x.is_floating_point() and not name.startswith(_FITTED)]
        self.shared = torch.cat([each.detach().flatten() for each in (*self._parameters, *moving)])
        for each, view in _views([*self._parameters, *moving], self.shared):
            each.data = view
        self.weights = self.shared[: sum(parameter.numel() for parameter in self._parameters)]
        self.gradient = torch.zeros_like(self.weights)
        self._slopes = [view for _, view in _views(self._parameters, self.gradient)]
        self.updater = Updater(model.optimizer, self.weights, self.gradient, model.l1, model.l2)
        self.anchor: tuple[float, Tensor] | None = None  # FedProx: how strongly the weights are drawn, and to what

    def train(self, batch: Batch, lr: float | None = None) -> tuple[float, Tensor]:
        """Returns the loss and the raw outputs from before the first step."""
        first = None
        for _ in range(self.model.epochs_per_batch):
            loss, raw = self.backward(batch)
            self.updater.step(self.model.optimizer.lr if lr is None else lr, Problem(self, batch, loss))
            first = first or (loss, raw)
        assert first
        return first

    def evaluate(self, batch: Batch) -> tuple[float, Tensor]:
        with torch.no_grad():
            raw = self.objective.raw(batch)
            return self.objective.loss(raw, batch).item(), raw

    def backward(self, batch: Batch) -> tuple[float, Tensor]:
        raw = self.objective.raw(batch)
        loss = self.objective.loss(raw, batch)
        self.clear_gradient()
        loss.backward()
        if self.anchor:
            self.gradient.add_(self.weights - self.anchor[1], alpha=self.anchor[0])
        return loss.item(), raw

    def clear_gradient(self) -> None:
        self.gradient.zero_()
        if self._parameters[-1].grad is not self._slopes[-1]:  # at first, or after a task's zero_grad
            for parameter, view in zip(self._parameters, self._slopes, strict=True):
                parameter.grad = view

    def jacobian(self, batch: Batch) -> Tensor:
        """Of the errors, weighted so that their squares add up to the loss."""
        parts = []
        for start in range(0, len(batch.features), _JACOBIAN_ROWS):  # each error's pass runs over all the rows given
            some = batch.rows(slice(start, start + _JACOBIAN_ROWS))
            errors = self.objective.errors(self.objective.raw(some), some).flatten()
            each_error = torch.eye(len(errors), device=self.device)
            slopes = torch.autograd.grad(errors, self._parameters, each_error, is_grads_batched=True, allow_unused=True)
            blanks = (errors.new_zeros(len(errors), parameter.numel()) for parameter in self._parameters)
            pairs = zip(slopes, blanks, strict=True)
            parts.append(torch.cat([blank if x is None else x.reshape(len(errors), -1) for x, blank in pairs], dim=1))
        whole = torch.cat(parts)
        return whole * self.objective.error_weight(len(whole)) ** 0.5


class Problem:
    """What is minimised on one batch, penalty included, for optimizers that look at it more than once."""

    def __init__(self, learner: Learner, batch: Batch, loss: float) -> None:
        self._learner, self._batch, self._loss = learner, batch, loss

    def first_value(self) -> float:
        return self._loss + self._learner.updater.penalty()

    def value(self) -> float:
        return self._learner.evaluate(self._batch)[0] + self._learner.updater.penalty()

    def value_and_gradient(self) -> float:
        loss = self._learner.backward(self._batch)[0]
        self._learner.updater.add_penalty()
        return loss + self._learner.updater.penalty()

    def jacobian(self) -> Tensor:
        return self._learner.jacobian(self._batch)


def _views(tensors: list[Tensor], flat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        yield tensor, part.view(tensor.shape)
