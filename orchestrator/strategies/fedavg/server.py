"""The server takes the mean of a round's updates, weighted by the rows that each member holds."""

from orchestrator.domain.topology import Group
from orchestrator.protocol.orders import ServerOrder, TeamOrder
from orchestrator.protocol.saved_state import ServerState
from orchestrator.runtime.aggregation.aggregator import Aggregator
from orchestrator.runtime.aggregation.coordinator import Shards
from orchestrator.runtime.aggregation.population import PopulationCoordinator
from orchestrator.runtime.aggregation.rounds import RoundCoordinator
from orchestrator.runtime.optimizers.updater import Updater
from orchestrator.runtime.privacy.aggregator import NoisyMean
from orchestrator.runtime.privacy.randomness import PoissonSelector


def coordinator(group: Group, order: TeamOrder, saved: ServerState, shards: Shards) -> RoundCoordinator:
    kind = PopulationCoordinator if order.population else RoundCoordinator
    return kind(group, order, saved, shards, PoissonSelector(group.fraction) if group.privacy else None)


def aggregator(order: ServerOrder) -> Aggregator:
    group = order.worker.group
    assert group
    updater = Updater(group.server_optimizer, sent_share=group.sent_share) if group.server_optimizer else None
    if group.privacy:
        return NoisyMean(updater, group.privacy, expected=group.fraction * order.team.participants)
    return Aggregator(updater)
