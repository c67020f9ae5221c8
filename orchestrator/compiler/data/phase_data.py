"""Open the data of every phase, each file in agreement with those before it."""

from dataclasses import dataclass, replace

from orchestrator.compiler.data.files import DataFile, Remote
from orchestrator.compiler.data.history import History
from orchestrator.compiler.data.opener import DataOpener, OpenedData
from orchestrator.datasets.reading import CLASSES, IGNORED, VALUES
from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import KeyPath
from orchestrator.spec.schema.experiment import DataSpec, ExperimentSpec
from orchestrator.wording import count, some

DATA = ("experiment", "data")


def place_of(phase: PhaseDraft) -> KeyPath:
    """Where the spec has the `data` that the phase reads."""
    return (*phase.path, "data") if phase.spec.data else DATA


def models_of(cluster: Cluster, phases: list[PhaseDraft]) -> list[Model]:
    workers = cluster.workers()
    streamed = (workers[name] for phase in phases for stream in phase.streams for name in stream.workers)
    return list({worker.model.name: worker.model for worker in streamed}.values())


@dataclass(frozen=True)
class PhaseData:
    """Mistakes are added to the cluster's."""

    cluster: Cluster
    spec: ExperimentSpec
    history: History
    remote: Remote | None
    needs_files: bool

    def open_all(self) -> dict[KeyPath, OpenedData]:
        """Each `data` by its place in the spec. Empty unless all could be opened."""
        readers: dict[KeyPath, list[PhaseDraft]] = {}
        for phase in self.cluster.phases:
            readers.setdefault(place_of(phase), []).append(phase)
        found: dict[KeyPath, OpenedData] = {}
        for place, phases in readers.items():
            if opened := self._open(place, phases, found.get(DATA)):
                found[place] = opened
                self._follow_classes(place, phases[0], opened)
            elif place == DATA:
                break  # The files that inherit its keys would only repeat its mistake.
        return found if len(found) == len(readers) else {}

    def _open(self, place: KeyPath, phases: list[PhaseDraft], experiment_data: OpenedData | None) -> OpenedData | None:
        document = self.cluster.document
        own = phases[0].spec.data
        is_inherited = own is not None and not own.says_how_to_read
        if self._is_damaged(place) or (is_inherited and self._is_damaged(DATA)):
            return None
        data = self._effective_spec(phases[0])
        files = self._files(phases)
        if own and own.path and all(file.source for file in files):
            cause = f"nothing would read {own.path}, since every source of this phase has its own `file`"
            document.report((*place, "path"), cause, "stream it from a source without `file`, or remove the path")
            return None
        models = models_of(self.cluster, phases)
        opener = DataOpener(document, place, data, models, self.history, self.remote, self.spec.type, self._id_names())
        must_wait = False
        if is_inherited:
            if experiment_data:
                reference = experiment_data.reference
                must_wait = experiment_data.is_pending
            else:
                reference = replace(opener, path=DATA, spec=self.spec.data).local_columns()
            opener = replace(opener, is_inherited=True, reference=reference)
        opener = replace(opener, split_by=next(filter(None, map(_id_name, phases)), None))
        all_name_rows = all(stream.rows for phase in phases for stream in phase.streams)
        knows_rows = bool(data.rows) or (all_name_rows and not data.holdout)
        return opener.open(files, may_be_absent=knows_rows and not self.needs_files, must_wait=must_wait)

    def open_validation(self, phase: PhaseDraft, trained: OpenedData) -> OpenedData | None:
        """The phase's `validation_data`, which must be like what it trains on."""
        place = (*phase.path, "validation_data")
        own = phase.spec.validation_data
        if not own or self._is_damaged(place):
            return None
        is_training_data_unread = not trained.datasets
        is_absent = own.path and not self.cluster.document.resolve(own.path).exists()
        if is_training_data_unread and is_absent and not self.needs_files:
            return OpenedData(replace(trained.data, rows=own.rows), {})
        files = self._files([phase])
        history = History(trained.data.classes)
        for file in files:
            if file.key in trained.columns:
                history.add(file, trained.columns[file.key])
        opener = DataOpener(
            document=self.cluster.document,
            path=place,
            spec=own.read_as(self._effective_spec(phase), trains=False),
            models=models_of(self.cluster, [phase]),
            history=history,
            remote=None,
            experiment_type=self.spec.type,
            id_names=self._id_names(),
            meaning=_label_meaning(trained.data),
        )
        if not own.says_how_to_read:
            opener = replace(opener, is_inherited=True, reference=trained.reference)
        weights_names = tuple(dict.fromkeys(name for file in files for name in file.weights_names))
        opened = opener.open([DataFile(None, weights_names)], may_be_absent=False, must_wait=is_training_data_unread)
        if opened and opened.datasets and (cause := _difference(trained.data, opened.data)):
            fix = "give it the same columns and classes, and read it in the same way"
            self.cluster.document.report(place, cause, fix)
            return None
        return opened

    def _id_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(_id_name, self.cluster.phases))))

    def _effective_spec(self, phase: PhaseDraft) -> DataSpec:
        own = phase.spec.data
        return own.read_as(self.spec.data, trains=phase.spec.type == "training") if own else self.spec.data

    def _is_damaged(self, place: KeyPath) -> bool:
        """Whether a key on how to read the data was dropped as invalid."""
        dropped = self.cluster.document.dropped
        return any(path[: len(place)] == place and path[-1] not in ("holdout", "shuffle") for path in dropped)

    def _files(self, phases: list[PhaseDraft]) -> list[DataFile]:
        """The files that the phases read. The local one comes first."""
        entities = self.cluster.entities
        workers = self.cluster.workers()
        fed: dict[str | None, list[str]] = {None: []}
        for phase in phases:
            for stream in phase.streams:
                key = stream.source if entities[stream.source].file else None
                fed.setdefault(key, []).extend(workers[name].weights_name for name in stream.workers)
        files = []
        for key, weights_names in fed.items():
            if weights_names:
                source = entities[key] if key else None
                files.append(DataFile(source, tuple(dict.fromkeys(weights_names))))
        return files

    def _follow_classes(self, place: KeyPath, phase: PhaseDraft, opened: OpenedData) -> None:
        """Training may bring new classes. Prediction may not."""
        known = self.history.classes
        classes = opened.data.classes
        if not opened.datasets or not classes:
            return
        if known and classes != known and phase.spec.type != "training":
            cause = f"{opened.data.path} has new classes: {some(sorted(set(classes) - set(known)))}"
            self.cluster.document.report((*place, "path"), cause, "name them as they were in training")
        self.history.classes = classes


def _id_name(phase: PhaseDraft) -> str | None:
    return phase.spec.split.by if phase.spec.type == "training" else None


def _label_meaning(data: Data) -> str:
    if data.classes:
        return CLASSES
    return VALUES if data.targets else IGNORED


def _difference(trained: Data, held: Data) -> str | None:
    if held.is_raw != trained.is_raw:
        return f"only one of {held.path} and the training data is `raw`"
    if held.features != trained.features and not held.is_raw:
        return f"{held.path} has {held.features} features, and the training data has {trained.features}"
    if held.targets != trained.targets:
        return f"{held.path} has {count(held.targets, 'label column')}, and the training data has {trained.targets}"
    if new := sorted(set(held.classes) - set(trained.classes)):
        return f"{held.path} has classes that the training data lacks: {some(new)}"
    return None
