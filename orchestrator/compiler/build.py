"""The compiler's front door: a cluster is checked whole, then compiled for one placement."""

from dataclasses import dataclass

from orchestrator.compiler.documents import compile_files
from orchestrator.compiler.experiment import compile_experiment
from orchestrator.datasets.dataset import Dataset
from orchestrator.formats.flow import Experiment
from orchestrator.formats.topology import Topology
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.playbook import Playbook
from orchestrator.wording import some


@dataclass(frozen=True)
class Checked:
    """A cluster with no mistakes in it."""

    cluster: Cluster
    playbook: Playbook
    experiment: Experiment | None
    dataset: Dataset | None

    def warnings(self) -> list[str]:
        owners = {
            worker.name: worker.weights_name for entity in self.cluster.entities.values() for worker in entity.workers
        }
        trained: set[str] = set()
        found = []
        for phase in self.experiment.phases if self.experiment else ():
            workers = dict.fromkeys(worker for stream in phase.streams for worker in stream.workers)
            if phase.trains:
                trained.update(owners[worker] for worker in workers)
            elif untrained := [worker for worker in workers if owners[worker] not in trained]:
                found.append(f"phase {phase.name} scores {some(untrained)}, which no earlier phase trains")
        return found

    def files(self, topology: Topology) -> dict[str, bytes]:
        return compile_files(topology, self.experiment)

    def files_for_devices(self, topology: Topology) -> dict[str, bytes]:
        # Our runtime gets the experiment from `run`, so changing it leaves every release as it is.
        return compile_files(topology, None if self.playbook.spec.runtime else self.experiment)


def check(cluster: Cluster, needs_data: bool = False) -> Checked:
    experiment, dataset = compile_experiment(cluster, needs_data)
    cluster.raise_problems()
    assert cluster.playbook
    return Checked(cluster, cluster.playbook, experiment, dataset)
