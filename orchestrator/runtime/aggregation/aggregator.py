"""How a shard turns a round's updates into new values. A strategy's server.py gives its own."""

from collections.abc import Mapping

from torch import Tensor

from orchestrator.protocol.aggregation import CHANGE, GRADIENT, Contribution, Index
from orchestrator.protocol.tensor_files import under
from orchestrator.runtime.aggregation.layout import Layout
from orchestrator.runtime.learning.shared_weights import add_change, wide_type
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.updater import Updater


class Aggregator:
    """As it stands, it takes the weighted mean, in which a member that lacks a tensor counts as zeros.

    A key is a tensor's name behind GRADIENT or CHANGE.
    """

    def __init__(self, updater: Updater | None) -> None:
        """Without an `updater`, the mean gradient is subtracted as it is."""
        self.updater = updater
        self.layout: Layout | None = None  # The shard sets it once the group has its weights.

    def begin(self, index: Index, trainable: list[str]) -> None:
        """Called once the group has its weights. `index` has each tensor's type and whole shape."""

    def weight(self, contribution: Contribution, key: str) -> float:
        return contribution.weight

    def divisors(self, contributions: list[Contribution], size: float) -> dict[str, float]:
        """For each key, what its weighted sum is divided by. `size` is what the mean gradient is worth, in steps."""
        total = sum(each.weight for each in contributions)
        return {key: total / size for each in contributions for key, _, _ in each.upload.index}

    def amend(self, values: Tensors, gradients: Tensors, changes: Tensors) -> None:
        """May alter a round's means, and add tensors to them, before the step. All are flat."""

    def step(self, values: Tensors, gradients: Tensors, changes: Tensors, lr: float | None, lag: float) -> None:
        """`lag` is the steps that were taken since the first contributor got its weights."""
        for name, change in changes.items():
            add_change(values[name], change)
        self.descend(values, gradients, lr)

    def descend(self, values: Tensors, gradients: Tensors, lr: float | None, lag: float = 0) -> None:
        if not self.updater:
            for name, gradient in gradients.items():
                values[name].sub_(gradient)
        elif gradients:
            gradients = {name: gradient.to(values[name].dtype) for name, gradient in gradients.items()}
            if self.layout and not self.updater.settings.is_uniform:
                values, gradients = self.layout.parameters(values), self.layout.parameters(gradients)
            self.updater.step(values, gradients, self.updater.settings.lr if lr is None else lr, lag)

    def weight_sums(self, contributions: list[Contribution]) -> Mapping[str, float]:
        """For each key, the weight of only those members that sent it."""
        sums: dict[str, float] = {}
        for contribution in contributions:
            for key, _, _ in contribution.upload.index:
                sums[key] = sums.get(key, 0) + self.weight(contribution, key)
        return sums


class Sums:
    """The weighted sum of each key's parts."""

    def __init__(self) -> None:
        self._sums: Tensors = {}

    def __bool__(self) -> bool:
        return bool(self._sums)

    def add(self, key: str, part: Tensor, weight: float) -> None:
        if key in self._sums and len(self._sums[key]) == len(part):
            self._sums[key].add_(part, alpha=weight)
        else:
            self._sums[key] = part.to(wide_type(part.dtype)).mul_(weight)

    def divide(self, divisors: Mapping[str, float]) -> None:
        for key, total in self._sums.items():
            total.div_(divisors[key])

    def take(self) -> tuple[Tensors, Tensors]:
        """The gradients and the changes, by tensor. It is empty afterwards."""
        sums, self._sums = self._sums, {}
        return under(GRADIENT, sums), under(CHANGE, sums)
