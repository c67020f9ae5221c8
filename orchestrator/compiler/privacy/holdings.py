"""Which rows stay together in one participant. Epsilon adds up over phases and runs only for those."""

from pathlib import Path

from orchestrator.compiler.experiment.holders import cuts_of
from orchestrator.domain.codec import to_json
from orchestrator.domain.experiment import Experiment, Phase, Stream, split_text
from orchestrator.domain.topology import Group
from orchestrator.protocol.privacy import Holding
from orchestrator.spec.cluster import Cluster
from orchestrator.storage import short_hash


class Holdings:
    """Those of one private group."""

    def __init__(self, cluster: Cluster, experiment: Experiment, group: Group) -> None:
        self._cluster, self._experiment = cluster, experiment
        self.members = {name: worker for name, worker in cluster.workers().items() if worker.group == group}

    def streams(self, phase: Phase) -> list[Stream]:
        return [stream for stream in phase.streams if not self.members.keys().isdisjoint(stream.workers)]

    def file(self, phase: Phase, stream: Stream) -> str:
        """The same text for the same file."""
        source = self._cluster.entities[stream.source]
        return f"{Path(source.file)} on {source.device}" if source.file else self.local_file(phase.data.path)

    def local_file(self, written: str) -> str:
        return str(self._cluster.document.resolve(written).resolve())

    def file_as_written(self, phase: Phase, stream: Stream) -> str:
        return f"the file of {stream.source}" if self._cluster.entities[stream.source].file else phase.data.path

    def trained(self) -> list[Holding]:
        phases = (phase for phase in self._experiment.phases if phase.trains)
        return [self.of(phase, stream) for phase in phases for stream in self.streams(phase)]

    def of(self, phase: Phase, stream: Stream) -> Holding:
        """It is saved with the weights, so it goes only by what `privacy` takes as public, and not by any row."""
        data, source = phase.data.for_stream(stream), self._cluster.entities[stream.source]
        # A run's folder and its weights may be moved, so a later run cannot know the file by its whole path.
        file = short_hash(self.file(phase, stream) if source.file else [Path(data.path).name, data.rows])
        if owners := self._owners(phase, stream):
            return Holding(file, owners)
        goes_by_class = data.split and data.split.goes_by_class
        is_seeded = data.is_mixed or data.shuffle or data.set_aside or goes_by_class
        seed = self._experiment.rows_seed if is_seeded else None
        set_aside = data.set_aside and data.set_aside.ranges
        labels = goes_by_class and (data.classes, data.label_names)
        order = seed, data.is_mixed, data.shuffle, data.holdout, data.overlap, data.split, set_aside, labels
        parts = len(stream.shares or stream.workers)
        shares = [len(trained) for trained, _ in cuts_of(stream, parts)]
        split = f"{split_text(data.split)} among {data.split.parts if data.split else parts}"
        return Holding(
            file=file,
            split=split if seed is None else f"{split} with partition_seed {seed}",
            order=short_hash(to_json(order)),
            start=stream.start,
            stop=stream.stop,
            cut=short_hash([shares, self._joined_with(phase, stream)]),
        )

    def _owners(self, phase: Phase, stream: Stream) -> str | None:
        """What says whose each row is, if no seed and no holdout can change that."""
        if self._joined_with(phase, stream):
            return None
        if not self._cluster.entities[stream.source].file:
            return split_text(phase.data.split) if phase.data.split and phase.data.split.by else None
        readers = [each for each in self.streams(phase) if self.file(phase, each) == self.file(phase, stream)]
        return "all to one member" if readers == [stream] and len(stream.workers) == 1 else None

    def _joined_with(self, phase: Phase, stream: Stream) -> list[tuple[int, str, int, int, int]]:
        """The shares of other streams that its members hold as well, each after the place of its own share."""
        others = [each for each in self.streams(phase) if each != stream]
        return sorted(
            (place, Path(self.file(phase, other)).name, other.start, other.stop, other.workers.index(name))
            for place, name in enumerate(stream.workers)
            for other in others
            if name in self.members and name in other.workers
        )
