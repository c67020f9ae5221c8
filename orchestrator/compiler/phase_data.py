"""Open the data of every phase, each file in agreement with those before it."""

from dataclasses import dataclass, replace

from orchestrator.compiler.data import Opened, Opener
from orchestrator.compiler.data_files import DataFile, Remote
from orchestrator.compiler.history import History
from orchestrator.datasets.reading import CLASSES, IGNORED, VALUES
from orchestrator.domain.experiment import Data
from orchestrator.domain.model import Model
from orchestrator.spec.cluster import Cluster, PhaseDraft
from orchestrator.spec.document import KeyPath
from orchestrator.spec.schema.experiment import DataSpec, ExperimentSpec
from orchestrator.wording import count, some

DATA = ("experiment", "data")


def place_of(phase: PhaseDraft) -> KeyPath:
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

    def open_all(self) -> dict[KeyPath, Opened]:
        """By their places in the spec: all of them, or none."""
        users: dict[KeyPath, list[PhaseDraft]] = {}
        for phase in self.cluster.phases:
            users.setdefault(place_of(phase), []).append(phase)
        found: dict[KeyPath, Opened] = {}
        for place, phases in users.items():
            if opened := self._open(place, phases, found.get(DATA)):
                found[place] = opened
                self._follow_classes(place, phases[0], opened)
            elif place == DATA:
                break  # files that are read as it is would only repeat its mistake
        return found if len(found) == len(users) else {}

    def _open(self, place: KeyPath, phases: list[PhaseDraft], experiments: Opened | None) -> Opened | None:
        document, own = self.cluster.document, phases[0].spec.data
        is_inherited = own is not None and not own.says_how_to_read
        if self._is_damaged(place) or (is_inherited and self._is_damaged(DATA)):
            return None
        data, files = self._effective(phases[0]), self._files(phases)
        if own and own.path and all(file.source for file in files):
            cause = f"nothing would read {own.path}, since every source of this phase has its own `file`"
            document.report((*place, "path"), cause, "stream it from a source without `file`, or remove the path")
            return None
        opener = Opener(document, place, data, models_of(self.cluster, phases), self.history, self.remote)
        if is_inherited:
            first = replace(opener, path=DATA, spec=self.spec.data)
            guide = experiments.guide if experiments else first.columns_here(self.spec.type)
            opener = replace(opener, is_inherited=True, guide=guide)
        must_wait = is_inherited and experiments is not None and experiments.is_pending
        streams = [stream for phase in phases for stream in phase.streams]
        knows_rows = bool(data.rows or (all(each.rows for each in streams) and not data.holdout))
        return opener.open(self.spec.type, files, knows_rows and not self.needs_files, must_wait)

    def open_validation(self, phase: PhaseDraft, trained: Opened) -> Opened | None:
        """Its `validation_data`, which must be like what it trains on."""
        place, own = (*phase.path, "validation_data"), phase.spec.validation_data
        if not own or self._is_damaged(place):
            return None
        history, files = History(trained.data.classes), self._files([phase])
        for file in files:
            if file.key in trained.columns:
                history.add(file, trained.columns[file.key])
        data, models = own.read_as(self._effective(phase), trains=False), models_of(self.cluster, [phase])
        meaning = CLASSES if trained.data.classes else VALUES if trained.data.targets else IGNORED
        opener = Opener(self.cluster.document, place, data, models, history, None, meaning=meaning)
        if not own.says_how_to_read:
            opener = replace(opener, is_inherited=True, guide=trained.guide)
        if not trained.datasets:  # there is nothing to compare it with yet
            is_absent = own.path and not self.cluster.document.resolve(own.path).exists()
            if is_absent and not self.needs_files:
                return Opened(replace(trained.data, rows=own.rows), {})
        owners = tuple(dict.fromkeys(owner for file in files for owner in file.owners))
        opened = opener.open(self.spec.type, [DataFile(None, owners)], False, must_wait=not trained.datasets)
        if opened and opened.datasets and (cause := _difference(trained.data, opened.data)):
            fix = "give it the same columns and classes, and read it in the same way"
            self.cluster.document.report(place, cause, fix)
            return None
        return opened

    def _effective(self, phase: PhaseDraft) -> DataSpec:
        own = phase.spec.data
        return own.read_as(self.spec.data, trains=phase.spec.type == "training") if own else self.spec.data

    def _is_damaged(self, place: KeyPath) -> bool:
        dropped = self.cluster.document.dropped
        return any(path[: len(place)] == place and path[-1] not in ("holdout", "shuffle") for path in dropped)

    def _files(self, phases: list[PhaseDraft]) -> list[DataFile]:
        """The one that is here comes first."""
        entities, workers = self.cluster.entities, self.cluster.workers()
        owners: dict[str | None, list[str]] = {None: []}
        for stream in (stream for phase in phases for stream in phase.streams):
            key = stream.source if entities[stream.source].file else None
            owners.setdefault(key, []).extend(workers[name].weights_name for name in stream.workers)
        return [
            DataFile(entities[key] if key else None, tuple(dict.fromkeys(fed))) for key, fed in owners.items() if fed
        ]

    def _follow_classes(self, place: KeyPath, phase: PhaseDraft, opened: Opened) -> None:
        known, classes = self.history.classes, opened.data.classes if opened.datasets else ()
        if known and classes not in ((), known) and phase.spec.type != "training":
            cause = f"{opened.data.path} has new classes: {some(sorted({*classes} - {*known}))}"
            self.cluster.document.report((*place, "path"), cause, "name them as they were in training")
        self.history.classes = classes or known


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
