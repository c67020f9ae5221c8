"""A model with its parameters in one flat buffer, which makes a step, and a transfer of weights, a single operation."""

from collections.abc import Iterator
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from orchestrator.formats.flow import Data
from orchestrator.formats.model import Model
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.training.objective import Objective
from orchestrator.runtime.training.optimizers import make_optimizer

_FITTED = ("body.scale.", "head.")  # buffers that come from the data, and are the same for all
_JACOBIAN_ROWS = 32


class Learner:
    def __init__(self, module: torch.nn.Module, model: Model, data: Data, fit: dict[str, Any], device: str) -> None:
        self.module, self.device, self._model = module.to(device, torch.float32), device, model
        self.objective = Objective(module, model, data, fit)
        self._parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        if not self._parameters:
            raise RuntimeFault(f"the model {model.name} has no parameter to train. Check what makes it.")
        # Running statistics, such as a batch norm's, travel with the weights.
        moving = [x for name, x in module.named_buffers() if x.is_floating_point() and not name.startswith(_FITTED)]
        self.shared = torch.cat([each.detach().flatten() for each in (*self._parameters, *moving)])
        for each, view in _views([*self._parameters, *moving], self.shared):
            each.data = view
        self.weights = self.shared[: sum(parameter.numel() for parameter in self._parameters)]
        self.gradient = torch.zeros_like(self.weights)
        for parameter, view in _views(self._parameters, self.gradient):
            parameter.grad = view
        self.optimizer = make_optimizer(model.optimizer, self.weights, self.gradient)

    def train(self, rows: Tensor) -> tuple[float, Tensor]:
        """Returns the loss and the raw outputs from before the first step."""
        first = None
        for _ in range(self._model.epochs_per_batch):
            loss, raw = self.backward(rows)
            self.optimizer.step(Batch(self, rows, loss))
            first = first or (loss.item(), raw)
        assert first
        return first

    def evaluate(self, rows: Tensor) -> tuple[float, Tensor]:
        with torch.no_grad():
            raw = self.objective.raw(rows)
            return self.objective.loss(raw, rows).item(), raw

    def backward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Sets the gradient, with that of the penalty. The loss is without it."""
        raw = self.objective.raw(rows)
        loss = self.objective.loss(raw, rows)
        self.gradient.zero_()
        loss.backward()
        if self._model.l1:
            self.gradient.add_(self.weights.sign(), alpha=self._model.l1)
        if self._model.l2:
            self.gradient.add_(self.weights, alpha=2 * self._model.l2)
        return loss, raw

    def penalty(self) -> float:
        l1, l2 = self._model.l1, self._model.l2
        return float((l1 and l1 * self.weights.abs().sum()) + (l2 and l2 * self.weights.square().sum()))

    def jacobian(self, rows: Tensor) -> Tensor:
        """Of the errors, weighted so that their squares add up to the loss."""
        parts = []
        for some in rows.split(_JACOBIAN_ROWS):  # each error's pass runs over all the rows given
            errors = self.objective.errors(self.objective.raw(some), some).flatten()
            each_error = torch.eye(len(errors), device=self.device)
            slopes = torch.autograd.grad(errors, self._parameters, each_error, is_grads_batched=True, allow_unused=True)
            blanks = (errors.new_zeros(len(errors), parameter.numel()) for parameter in self._parameters)
            pairs = zip(slopes, blanks, strict=True)
            parts.append(torch.cat([blank if x is None else x.reshape(len(errors), -1) for x, blank in pairs], dim=1))
        whole = torch.cat(parts)
        return whole * self.objective.error_weight(len(whole)) ** 0.5

    def is_finite(self) -> bool:
        return bool(self.weights.isfinite().all())

    def export_parameters(self) -> bytes:
        return bytes(self.shared.cpu().numpy().data)

    def import_parameters(self, content: bytearray) -> None:
        self.shared.copy_(torch.frombuffer(content, dtype=torch.float32))

    def save(self) -> bytes:
        """Parameters and buffers, in the safetensors format."""
        state = {name: value.to("cpu", copy=True).contiguous() for name, value in self.module.state_dict().items()}
        return bytes(safetensors.torch.save(state))

    def load(self, content: bytes) -> None:
        self.module.load_state_dict(safetensors.torch.load(content))


class Batch:
    """What is minimised on one batch, penalty included, for optimizers that look at it more than once."""

    def __init__(self, learner: Learner, rows: Tensor, loss: Tensor) -> None:
        self._learner, self._rows, self._loss = learner, rows, loss

    def first_value(self) -> float:
        return float(self._loss.item()) + self._learner.penalty()

    def value(self) -> float:
        return self._learner.evaluate(self._rows)[0] + self._learner.penalty()

    def value_and_gradient(self) -> float:
        return float(self._learner.backward(self._rows)[0].item()) + self._learner.penalty()

    def jacobian(self) -> Tensor:
        return self._learner.jacobian(self._rows)


def _views(tensors: list[Tensor], flat: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
        yield tensor, part.view(tensor.shape)
