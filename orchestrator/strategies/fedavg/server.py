"""The server takes the mean of a round's updates, weighted by the rows that each member holds."""

from orchestrator.protocol.orders import ServerOrder
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.runtime.optimizers.updater import Updater

coordinator = RoundCoordinator


def aggregator(order: ServerOrder) -> Aggregator:
    assert order.worker.group
    optimizer = order.worker.group.server_optimizer
    return Aggregator(Updater(optimizer) if optimizer else None)
