"""The servers step along the mean gradient, with the model's optimizer."""

from orchestrator.domain.topology import Group
from orchestrator.protocol.aggregation import CHANGE, Contribution
from orchestrator.protocol.orders import ServerOrder, TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.aggregation.coordinator import Coordinator, Shards
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.runtime.learning.shared_weights import LEAST_WEIGHT, add_change
from orchestrator.runtime.optimizers.first_order import Tensors
from orchestrator.runtime.optimizers.updater import Updater
from orchestrator.strategies.parameter_server.asynchronous import AsynchronousCoordinator


def coordinator(group: Group, order: TeamOrder, saved: ServerState, shards: Shards) -> Coordinator:
    kind = RoundCoordinator if group.sync == "bsp" else AsynchronousCoordinator
    return kind(group, order, saved, shards)


class GradientAggregator(Aggregator):
    """A change to a tensor is averaged among only those members that made one."""

    def __init__(self, order: ServerOrder) -> None:
        assert order.worker.group
        model = order.team.phase.adapt(order.worker.model)
        super().__init__(Updater(model.optimizer, model.l1, model.l2, order.worker.group.sent_share))
        self._is_summed = model.loss.sums_over_rows
        self._is_in_lockstep = order.worker.group.sync == "bsp"
        self._is_paced = order.team.is_paced
        self._steps = 0
        self._lags = 0.0

    def weight(self, contribution: Contribution, key: str) -> float:
        if key.startswith(CHANGE):
            return contribution.weight or LEAST_WEIGHT
        return 1 if self._is_summed else contribution.weight

    def divisors(self, contributions: list[Contribution], size: float) -> dict[str, float]:
        for_gradients = 1 if self._is_summed else sum(each.weight for each in contributions) / size
        sums = self.weight_sums(contributions)
        return {key: total if key.startswith(CHANGE) else for_gradients for key, total in sums.items()}

    def step(self, values: Tensors, gradients: Tensors, changes: Tensors, lr: float | None, lag: float) -> None:
        damping = self._damping(lag) if gradients and not self._is_in_lockstep else 0
        for name, change in changes.items():
            # Those who went on meanwhile have made the same change to their own copies.
            add_change(values[name], change / (1 + damping) if values[name].is_floating_point() else change)
        self.descend(values, gradients, lr, damping)

    def _damping(self, lag: float) -> float:
        """The lag, or the mean so far if that is more: a sudden full step among damped ones overshoots."""
        self._steps += 1
        self._lags += lag
        mean = self._lags / self._steps
        # With rows of its own, a member that lags more than others must not count for less.
        return mean if self._is_paced else max(lag, mean)


aggregator = GradientAggregator
