"""The server takes the mean of a round's updates, weighted by the rows that each member holds."""

from orchestrator.domain.topology import Group
from orchestrator.protocol.orders import ServerOrder, TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.aggregation.coordinator import Shards
from orchestrator.runtime.aggregation.population import PopulationCoordinator
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.runtime.optimizers.updater import Updater


def coordinator(group: Group, order: TeamOrder, saved: ServerState, shards: Shards) -> RoundCoordinator:
    kind = PopulationCoordinator if order.population else RoundCoordinator
    return kind(group, order, saved, shards)


def aggregator(order: ServerOrder) -> Aggregator:
    assert order.worker.group
    optimizer = order.worker.group.server_optimizer
    return Aggregator(Updater(optimizer) if optimizer else None)
