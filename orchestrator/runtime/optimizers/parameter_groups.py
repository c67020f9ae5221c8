"""An optimizer whose settings differ from tensor to tensor."""

from collections.abc import Collection

from orchestrator.domain import model
from orchestrator.domain.tensor_names import listed_names, matches
from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.optimizers.first_order import GradientOptimizer, Tensors


class GroupedOptimizer(GradientOptimizer):
    """A schedule moves each group's rate in proportion."""

    def __init__(self, settings: model.Optimizer, groups: list[GradientOptimizer], rest: GradientOptimizer) -> None:
        super().__init__(settings)
        self._groups, self._rest = groups, rest
        self._chosen: dict[str, GradientOptimizer] = {}
        for each in (*groups, rest):
            each.state = self.state

    def step(self, weights: Tensors, gradients: Tensors, lr: float, lag: float) -> None:
        shares: dict[GradientOptimizer, Tensors] = {}
        for name, gradient in gradients.items():
            shares.setdefault(self._optimizer_of(name), {})[name] = gradient
        for optimizer, own in shares.items():
            optimizer.step(weights, own, optimizer.settings.lr * (lr / self.settings.lr), lag)

    def _optimizer_of(self, name: str) -> GradientOptimizer:
        if name not in self._chosen:
            taking = (each for each in self._groups if any(matches(name, x) for x in each.settings.params))
            self._chosen[name] = next(taking, self._rest)
        return self._chosen[name]


def require_patterns_act(settings: model.Optimizer, names: Collection[str]) -> None:
    """`names` are those of the whole model's parameters."""
    left = list(names)
    for group in settings.groups:
        for pattern in group.params:
            if not any(matches(name, pattern) for name in left):
                which = (
                    "only parameters of earlier groups" if any(matches(x, pattern) for x in names) else "no parameter"
                )
                raise RuntimeFault(f"'{pattern}' in `param_groups` matches {which}. Name some of {listed_names(left)}.")
        left = [name for name in left if not any(matches(name, pattern) for pattern in group.params)]
