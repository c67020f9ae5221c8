"""Check each private group."""

from pathlib import Path

from orchestrator.compiler.experiment.phases import Feeds
from orchestrator.compiler.privacy.groups import check_group
from orchestrator.compiler.privacy.phases import PrivatePhases
from orchestrator.domain.experiment import Experiment
from orchestrator.protocol.tensor_files import weights_notes
from orchestrator.spec.cluster import Cluster


def check_privacy(cluster: Cluster, experiment: Experiment | None, feeds: Feeds, weights: dict[str, Path]) -> None:
    """`weights` are those that each group starts from. Mistakes are added to the cluster's."""
    for name, group in cluster.private_groups().items():
        check_group(cluster, group, weights.get(name))
        if experiment:
            classes = weights_notes(weights[name].read_bytes()).get("classes", ()) if name in weights else ()
            PrivatePhases(cluster, group, feeds, tuple(classes)).check(experiment)
