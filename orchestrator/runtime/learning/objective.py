"""A model's loss on rows of the data."""

import torch
from torch import Tensor
from torch.nn import functional

from orchestrator.domain import codes
from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.protocol.fit import Fit
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.learning.batch import Batch
from orchestrator.runtime.learning.generated_module import parts_of, unscaling_of
from orchestrator.runtime.learning.own_loss import OwnLoss

_LEAST_PROBABILITY = 1e-7


class Objective:
    """`raw` is what the module's body gives. Under an unscaling layer, errors are measured on the scaled values."""

    def __init__(self, module: torch.nn.Module, model: Model, data: Data, fit: Fit, device: str) -> None:
        self._module = module
        self._parts = parts_of(module)
        self._model = model
        self._data = data
        self._loss = model.loss.type
        self._own_loss = OwnLoss(model.loss, device) if model.loss.is_own else None
        self._head = model.head
        self._gives_logits = model.gives_logits
        self.use_statistics(fit)
        self._reconstructs = model.predicts == codes.INPUTS
        has_parsed_classes = data.is_raw and self._loss == "cross_entropy"
        is_classifier = model.predicts in (codes.CLASSES, codes.TOKENS) or has_parsed_classes
        self.has_classes = not self._reconstructs and bool(data.classes or is_classifier)
        self._is_checked = False

    def use_statistics(self, fit: Fit) -> None:
        self._variance = fit.get("variance", 1.0)
        self._class_weights = torch.tensor(fit.get("class_weights", []))

    def raw(self, batch: Batch) -> Tensor:
        return self.shaped(self._parts.body(batch.features), batch)

    def shaped(self, raw: Tensor, batch: Batch) -> Tensor:
        """With one flat row for each of the batch's."""
        if not self._is_checked:
            self._check(raw, batch)
        return raw if raw.dim() == 2 else raw.reshape(len(raw), -1)

    def targets(self, batch: Batch) -> Tensor:
        """Class indexes, or values as the data has them."""
        if self.has_classes:
            return batch.labels.flatten().long()
        values = batch.features if self._reconstructs else batch.labels
        return values.reshape(len(values), -1).to(torch.promote_types(values.dtype, torch.float32))

    def loss(self, raw: Tensor, batch: Batch) -> Tensor:
        targets = self.targets(batch)
        if self._loss == "cross_entropy":
            return self._cross_entropy(raw, targets)
        if self._own_loss:
            takes_indexes = self.has_classes and raw.shape[1] > 1
            return self._own_loss(raw, targets if takes_indexes else self._like_outputs(targets, raw))
        if self._loss == "mse":
            return functional.mse_loss(self._estimate(raw), self._like_outputs(targets, raw))
        if self._loss == "minkowski":
            return self.errors(raw, batch).abs().pow(self._model.loss.p or codes.MINKOWSKI_EXPONENT).mean()
        return self.errors(raw, batch).square().sum() * self.error_weight(raw.numel())

    def errors(self, raw: Tensor, batch: Batch) -> Tensor:
        targets = self.targets(batch)
        errors = self._estimate(raw) - self._like_outputs(targets, raw)
        if self._loss == "weighted_se" and len(self._class_weights):
            return errors * self._class_weights.to(raw.device, raw.dtype)[targets, None].sqrt()
        return errors

    def error_weight(self, count: int) -> float:
        """What the sum of `count` squared errors is multiplied by."""
        if self._model.loss.sums_over_rows:
            return 1.0
        if self._loss == "normalized_se":
            return 1 / count / self._variance
        return 1 / count

    def _estimate(self, raw: Tensor) -> Tensor:
        if self._head == "softmax":
            return raw.softmax(dim=1)
        if self._head == "logistic":
            return raw.sigmoid()
        return raw

    def _like_outputs(self, targets: Tensor, raw: Tensor) -> Tensor:
        """The targets in the shape, scale and type of the estimates."""
        if self.has_classes:
            width = raw.shape[1]
            targets = functional.one_hot(targets, width) if width > 1 else targets[:, None]
        if self._head == "unscaling":
            targets = unscaling_of(self._module).invert(targets)
        return targets.to(raw.dtype)

    def _cross_entropy(self, raw: Tensor, targets: Tensor) -> Tensor:
        if self._head == "softmax" or (self._gives_logits and raw.shape[1] > 1 and not self._reconstructs):
            return functional.cross_entropy(raw, targets)
        if self._head == "logistic" or self._gives_logits:
            return functional.binary_cross_entropy_with_logits(raw, self._like_outputs(targets, raw))
        # The clamp passes the gradient on, or an output that is wholly wrong could never recover.
        bounded = raw + (raw.clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY) - raw).detach()
        return functional.binary_cross_entropy(bounded.clamp(0, 1), self._like_outputs(targets, raw))

    def _check(self, raw: object, batch: Batch) -> None:
        """Nothing has checked the output of the user's own module yet, and PyTorch would broadcast a wrong shape."""
        name = self._model.name
        rows = len(batch.features)
        if not isinstance(raw, Tensor) or not raw.dim() or len(raw) != rows:
            found = f"the shape {tuple(raw.shape)}" if isinstance(raw, Tensor) else f"a {type(raw).__name__}"
            raise RuntimeFault(f"the model {name} gives {found} for {rows} rows. Return one tensor, a row for each.")
        width = raw.numel() // rows
        needed = len(self._data.classes) if self.has_classes else self.targets(batch).shape[1]
        # A task may have classes of its own, and one output may stand for two classes.
        may_differ = self.has_classes and (not needed or self._model.task or (width, needed) == (1, 2))
        if width != needed and not may_differ:
            cause = f"the model {name} gives {width} outputs for a row, and the data needs {needed}"
            raise RuntimeFault(f"{cause}. Change the model, or check its `type` and the data's labels.")
        self._is_checked = True
