"""The compiler's front door: a cluster is checked whole, then compiled for one placement."""

import functools
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from orchestrator.compiler.data.files import Remote
from orchestrator.compiler.data.initial_weights import find_initial_weights
from orchestrator.compiler.experiment.phases import Feeds, compile_experiment
from orchestrator.compiler.output.documents import compile_files, worker_files
from orchestrator.compiler.output.files import File, gather
from orchestrator.compiler.output.own_files import find_code_files, find_hub_files, find_torchscripts
from orchestrator.compiler.stock_limits import check_stock_limits
from orchestrator.domain.experiment import Experiment
from orchestrator.domain.topology import Topology
from orchestrator.protocol.filenames import CODE_FOLDER, document_file
from orchestrator.spec.cluster import Cluster
from orchestrator.spec.playbook import Playbook
from orchestrator.wording import some


@dataclass(frozen=True)
class Checked:
    """A cluster with no mistakes in it."""

    cluster: Cluster
    playbook: Playbook
    experiment: Experiment | None
    feeds: Feeds
    torchscripts: dict[str, File]  # those that are here, by their names in a release
    initial_weights: dict[str, Path]

    def warnings(self) -> list[str]:
        found = list(self.cluster.document.notes)
        if self.experiment:
            found += _untrained_predictions(self.cluster, self.experiment)
        if self.playbook.spec.unencrypted and not self.cluster.is_trusted:
            found.append("this playbook's ports are open and unencrypted, so real devices need `network: trusted`")
        return found

    @functools.cached_property
    def _beside_spec(self) -> dict[str, File]:
        return find_code_files(self.cluster)

    @functools.cached_property
    def _from_hub(self) -> dict[str, File]:
        return find_hub_files(self.cluster)

    @functools.cached_property
    def code(self) -> dict[str, File]:
        """All that clients get of the user's. What is on Hugging Face is fetched."""
        return self._beside_spec | self._from_hub

    def model_files(self) -> dict[str, File]:
        """What a saved model needs besides its code."""
        entries = [PurePosixPath(CODE_FOLDER, entry) for entry in self.cluster.code.of_models]
        own = {
            name: file
            for name, file in self._beside_spec.items()
            if any(map(PurePosixPath(name).is_relative_to, entries))
        }
        return own | self._from_hub

    @functools.cached_property
    def stock_csv(self) -> dict[str, File]:
        if not (self.playbook.spec.stock and self.feeds and self.experiment):
            return {}
        from orchestrator.datasets.stock_csv import write_stock_csv  # NumPy is slow to import

        name = document_file("data", self.cluster.name, ".csv")
        dataset = next(iter(self.feeds.values()))  # On stock, every stream reads the same file.
        return {name: File.of(write_stock_csv(dataset, self.experiment))}

    def files(self, topology: Topology) -> dict[str, bytes]:
        return compile_files(topology, self.experiment, next(iter(self.stock_csv), None))

    def files_for_devices(self, topology: Topology) -> dict[str, bytes]:
        # Our runtime gets the experiment from `run`, so changing it leaves every release as it is.
        return compile_files(topology, None) if self.playbook.spec.runtime else self.files(topology)

    @functools.cached_property
    def bundle(self) -> "Future[dict[str, dict[str, File]]]":
        """The playbook's files for every device. The first use of this starts to hash them, in a thread."""
        root = self.playbook.document.path.parent
        entries = self.playbook.spec.files
        return ThreadPoolExecutor(1).submit(lambda: {entry: gather(root, entry) for entry in entries})

    def companions(self) -> dict[str, File]:
        """What the generated modules load."""
        return self.torchscripts | {name: file for name, file in self._beside_spec.items() if name.endswith(".py")}

    def outputs(self, topology: Topology) -> dict[str, File]:
        made = self.files(topology) | worker_files(self.cluster, self.experiment)
        return {name: File.of(content) for name, content in made.items()} | self.companions() | self.stock_csv


def _untrained_predictions(cluster: Cluster, experiment: Experiment) -> list[str]:
    workers = cluster.workers()
    trained = set()
    for worker in workers.values():
        written = cluster.written_models[worker.model.name]
        # The user's own module may come with trained weights, unless the spec has them drawn afresh.
        if written.weights or (written.layers is None and not written.init):
            trained.add(worker.weights_name)
    warnings = []
    for phase in experiment.phases:
        streamed = dict.fromkeys(worker for stream in phase.streams for worker in stream.workers)
        if phase.trains:
            trained.update(workers[name].weights_name for name in streamed)
        elif untrained := [name for name in streamed if workers[name].weights_name not in trained]:
            warnings.append(f"phase {phase.name} scores {some(untrained)}, which no earlier phase trains")
    return warnings


def check(
    cluster: Cluster,
    needs_data: bool = False,
    needs_models: bool = False,
    remote: Remote | None = None,
    classes: tuple[str, ...] = (),
) -> Checked:
    """Raises SpecError with every mistake in the spec, its data and its models.

    `classes` are those of a run that is resumed. They keep their numbers, even if one was only on a device now gone.
    """
    problems_before = len(cluster.problems)
    weights, history = find_initial_weights(cluster, needs_data)
    has_whole_weights = len(cluster.problems) == problems_before
    history.classes = classes or history.classes
    experiment, feeds = compile_experiment(cluster, needs_data, remote, history)
    if has_whole_weights and cluster.private_groups():
        from orchestrator.compiler.privacy.check import check_privacy

        check_privacy(cluster, experiment, feeds, weights)
    torchscripts = find_torchscripts(cluster, needs_models or needs_data)
    if cluster.playbook and cluster.playbook.spec.stock and not cluster.problems:
        check_stock_limits(cluster, experiment)
    cluster.raise_problems()
    assert cluster.playbook
    return Checked(cluster, cluster.playbook, experiment, feeds, torchscripts, weights)
