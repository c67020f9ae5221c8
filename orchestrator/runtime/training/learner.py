"""A model with its parameters in one flat buffer, which makes a step, and a transfer of weights, a single operation."""

import safetensors.torch
import torch

from orchestrator.formats.topology import Optimizer
from orchestrator.runtime.training.optimizers import make_step


class Learner:
    def __init__(self, model: torch.nn.Module, optimizer: Optimizer) -> None:
        self.model = model
        self._weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
        self._gradient = torch.zeros_like(self._weights)
        start = 0
        for parameter in model.parameters():
            part = slice(start, start + parameter.numel())
            parameter.data = self._weights[part].view_as(parameter)
            parameter.grad = self._gradient[part].view_as(parameter)
            start = part.stop
        self._step = make_step(optimizer, self._weights, self._gradient)

    def process(self, rows: torch.Tensor, trains: bool, scores: bool) -> tuple[float, int]:
        """Returns the batch's mean loss and, if it `scores`, how many rows were classified correctly."""
        features, labels = rows[:, :-1], rows[:, -1]
        with torch.set_grad_enabled(trains):
            logits = self.model(features)
            loss = self.model.loss(logits, labels)
        if trains:
            self._gradient.zero_()
            loss.backward()
            self._step()
        return loss.item(), int((self.model.classify(logits) == labels).sum()) if scores else 0

    def is_finite(self) -> bool:
        return bool(self._weights.isfinite().all())

    def export_parameters(self) -> bytes:
        return bytes(self._weights.numpy().data)

    def import_parameters(self, content: bytearray) -> None:
        self._weights.copy_(torch.frombuffer(content, dtype=torch.float32))

    def save(self) -> bytes:
        """Parameters and scaling, in the safetensors format."""
        return bytes(safetensors.torch.save({name: value.clone() for name, value in self.model.state_dict().items()}))

    def load(self, content: bytes) -> None:
        self.model.load_state_dict(safetensors.torch.load(content))
