"""Check each private group."""

from pathlib import Path

from orchestrator.compiler.experiment.phases import Feeds
from orchestrator.compiler.privacy.groups import check_group
from orchestrator.compiler.privacy.holdings import Holdings
from orchestrator.compiler.privacy.phases import PrivatePhases
from orchestrator.compiler.privacy.start import holdings_in
from orchestrator.domain.experiment import Experiment
from orchestrator.protocol.privacy import Holding
from orchestrator.spec.cluster import Cluster


def check_privacy(cluster: Cluster, experiment: Experiment | None, feeds: Feeds, weights: dict[str, Path]) -> None:
    """`weights` are those that each group starts from. Mistakes are added to the cluster's."""
    for name, group in cluster.private_groups().items():
        check_group(cluster, group, weights.get(name))
        if experiment:
            PrivatePhases(cluster, experiment, group, feeds, weights.get(name)).check()


def holdings_by_group(cluster: Cluster, experiment: Experiment, weights: dict[str, Path]) -> dict[str, list[Holding]]:
    """For the weights that the private groups will save: those behind their first weights, and the run's own."""
    holdings = {}
    for name, group in cluster.private_groups().items():
        earlier = holdings_in(weights[name]) if name in weights else []
        holdings[name] = list(dict.fromkeys([*earlier, *Holdings(cluster, experiment, group).trained()]))
    return holdings
