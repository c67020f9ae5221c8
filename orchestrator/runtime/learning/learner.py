"""A model with its loss and its optimizer.

The user's own code may do anything to a module that `torch.optim` allows, so its tensors are looked up afresh for each
step and never moved. Only a generated module that no task can reach is known to stay as it was made.
"""

import math

import torch
from torch import Tensor, nn

from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.protocol.fit import Fit
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.objective import Objective
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.searches import SEARCHES
from orchestrator.runtime.optimizers.updater import Updater

_JACOBIAN_ROWS = 32
_SEARCH_STATE = ""  # a search has one state for all tensors


class Learner:
    def __init__(self, module: nn.Module, model: Model, data: Data, fit: Fit, device: str) -> None:
        self.module = module.to(device)
        self.device = device
        self.model = model
        self.objective = Objective(module, model, data, fit, device)
        self.updater = Updater(model.optimizer, model.l1, model.l2)
        self.is_fixed = not (model.foreign or model.task)  # whether it keeps the tensors that it was made with
        self.proximal = 0.0  # FedProx: how strongly the weights are drawn to the anchor
        self.anchor: Tensors = {}
        self.is_in_backward = False
        self._parameters = _parameters(self.module)
        for name, value in module.state_dict(keep_vars=True).items():
            if not isinstance(value, Tensor):
                cause = f"{name} of the model {model.name} is a {type(value).__name__}, and weights hold only tensors"
                raise RuntimeFault(f"{cause}. Have get_extra_state return a tensor, or keep it in a buffer.")

    def parameters(self) -> Tensors:
        """The parameters that exist by now, whether they train or not."""
        if not self.is_fixed:
            self._parameters = _under_earlier_names(_parameters(self.module), self._parameters)
        return self._parameters

    def trainable(self) -> Tensors:
        parameters = self.parameters()
        if self.is_fixed:
            return parameters
        return {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}

    def train(self, batch: Batch, lr: float | None = None) -> tuple[float, Tensor]:
        """Returns the loss and the raw outputs from before the first step."""
        if lr is None:
            lr = self.model.optimizer.lr
        first = self._train_once(batch, lr)
        for _ in range(self.model.epochs_per_batch - 1):
            self._train_once(batch, lr)
        return first

    def step(self, lr: float) -> None:
        parameters = self.parameters()
        self.updater.step(parameters, self.gradients(parameters), lr)

    def evaluate(self, batch: Batch) -> tuple[float, Tensor]:
        with torch.no_grad():
            raw = self.objective.raw(batch)
            return self.objective.loss(raw, batch).item(), raw

    def backward(self, batch: Batch) -> tuple[float, Tensor]:
        self.clear_gradients()
        self.is_in_backward = True
        try:
            raw = self.objective.raw(batch)
            loss = self.objective.loss(raw, batch)
            if loss.requires_grad:
                loss.backward()
            elif not self.trainable():
                raise RuntimeFault(f"the model {self.model.name} has no parameter to train. Check what makes it.")
        finally:
            self.is_in_backward = False
        return loss.item(), raw

    def clear_gradients(self) -> None:
        for parameter in self.parameters().values():
            parameter.grad = None

    def gradients(self, parameters: Tensors) -> Tensors:
        """Of the latest backward pass, with FedProx's term. Under a penalty, every parameter that trains has one."""
        gradients = {}
        is_penalised = self.model.l1 or self.model.l2 or self.proximal
        for name, parameter in parameters.items():
            gradient = parameter.grad
            if gradient is None and is_penalised and parameter.requires_grad:
                gradient = torch.zeros_like(parameter)
            if gradient is not None:
                gradients[name] = gradient.to_dense() if gradient.is_sparse else gradient
                self.add_proximal_term(name, parameter, gradients[name])
        return gradients

    def add_proximal_term(self, name: str, parameter: Tensor, gradient: Tensor) -> None:
        if self.proximal and name in self.anchor:
            gradient.add_(parameter.detach() - self.anchor[name], alpha=self.proximal)

    def _train_once(self, batch: Batch, lr: float) -> tuple[float, Tensor]:
        loss, raw = self.backward(batch)
        if self.model.optimizer.searches:
            self._search(batch, loss, lr)
        else:
            self.step(lr)
        return loss, raw

    def _search(self, batch: Batch, loss: float, lr: float) -> None:
        settings = self.model.optimizer
        problem = BatchProblem(self, batch, loss)
        state = self.updater.optimizer.state.setdefault(_SEARCH_STATE, {})
        search = SEARCHES[settings.type](settings, lr, problem, state)
        search.step()
        problem.write_weights()


class BatchProblem:
    """The parameters that train, as one vector, for optimizers that look at a batch more than once."""

    def __init__(self, learner: Learner, batch: Batch, loss: float) -> None:
        self._learner = learner
        self._batch = batch
        self._first_loss = loss
        self._parameters = learner.trainable()
        self.weights = torch.cat([each.detach().flatten() for each in self._parameters.values()])
        self.gradient = torch.empty_like(self.weights)
        self._read_gradient()

    def write_weights(self) -> None:
        parts = self.weights.detach().split([each.numel() for each in self._parameters.values()])
        for parameter, part in zip(self._parameters.values(), parts, strict=True):
            parameter.data.copy_(part.view(parameter.shape))

    def first_value(self) -> float:
        return self._first_loss + self._learner.updater.penalty(self.weights)

    def value(self) -> float:
        self.write_weights()
        loss, _ = self._learner.evaluate(self._batch)
        return loss + self._learner.updater.penalty(self.weights)

    def value_and_gradient(self) -> float:
        self.write_weights()
        loss, _ = self._learner.backward(self._batch)
        self._read_gradient()
        return loss + self._learner.updater.penalty(self.weights)

    def jacobian(self) -> Tensor:
        """Of the errors, weighted so that their squares add up to the loss."""
        self.write_weights()
        objective = self._learner.objective
        parameters = list(self._parameters.values())
        parts = []
        # Each error's backward pass runs over all the rows that it is given, so a few are taken at a time.
        for start in range(0, len(self._batch.features), _JACOBIAN_ROWS):
            some = self._batch.rows(slice(start, start + _JACOBIAN_ROWS))
            errors = objective.errors(objective.raw(some), some).flatten()
            each_error = torch.eye(len(errors), dtype=errors.dtype, device=errors.device)
            slopes = torch.autograd.grad(errors, parameters, each_error, is_grads_batched=True, allow_unused=True)
            columns = [
                errors.new_zeros(len(errors), parameter.numel()) if slope is None else slope.reshape(len(errors), -1)
                for slope, parameter in zip(slopes, parameters, strict=True)
            ]
            parts.append(torch.cat(columns, dim=1))
        whole = torch.cat(parts)
        return whole * math.pow(objective.error_weight(len(whole)), 0.5)

    def _read_gradient(self) -> None:
        gradients = self._learner.gradients(self._parameters)
        parts = self.gradient.split([each.numel() for each in self._parameters.values()])
        for name, part in zip(self._parameters, parts, strict=True):
            if name in gradients:
                part.copy_(gradients[name].flatten())
            else:
                part.zero_()
        self._learner.updater.penalise(self.weights.detach(), self.gradient)


def parameter_names(module: nn.Module) -> list[str]:
    """Lazy ones too."""
    return [name for name, _ in module.named_parameters()]


def _parameters(module: nn.Module) -> Tensors:
    return {name: each for name, each in module.named_parameters() if not nn.parameter.is_lazy(each)}


def _under_earlier_names(current: Tensors, earlier: Tensors) -> Tensors:
    """Pruning and parametrizations move a parameter to another name. To an optimizer or a group it is the same one."""
    if current.keys() <= earlier.keys():
        return current
    vacated = {id(parameter): name for name, parameter in earlier.items() if name not in current}
    return {vacated.get(id(parameter), name): parameter for name, parameter in current.items()}


def saved_buffers(module: nn.Module) -> Tensors:
    """The buffers that a weights file holds. The others are a module's own caches."""
    buffers = {}
    for prefix, part in module.named_modules():
        caches = getattr(part, "_non_persistent_buffers_set", ())
        for name, buffer in part._buffers.items():
            if buffer is not None and name not in caches and not nn.parameter.is_lazy(buffer):
                buffers[f"{prefix}.{name}" if prefix else name] = buffer
    return buffers
