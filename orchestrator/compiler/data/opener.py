"""Open an experiment's data as its models need it, or take the spec's word for files that are not here."""

from dataclasses import dataclass, field, replace

from orchestrator.compiler.data.classes import ClassList
from orchestrator.compiler.data.column_matcher import ColumnMatcher, Match
from orchestrator.compiler.data.columns import Columns
from orchestrator.compiler.data.description import describe_data, describe_unread_data, listed_classes
from orchestrator.compiler.data.files import Content, DataFile, DataFiles, Remote
from orchestrator.compiler.data.history import History
from orchestrator.compiler.data.id_column import find_ids, without_ids
from orchestrator.compiler.data.reading import plan_reading
from orchestrator.compiler.data.sample_shapes import are_scrambled
from orchestrator.datasets.columns import Headers, choose_labels
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.names import is_hidden, name_key
from orchestrator.datasets.opening import open_headers
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Choice, Reading
from orchestrator.domain import codes
from orchestrator.domain.experiment import Data
from orchestrator.domain.layers import shape_text
from orchestrator.domain.model import Model
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.experiment import DataSpec
from orchestrator.wording import some


@dataclass(frozen=True)
class OpenedData:
    """One `data` of the spec, with the files that could be read. They go by `DataFile.key`."""

    data: Data
    datasets: dict[str | None, Dataset]
    columns: dict[str | None, Columns] = field(default_factory=dict)
    is_pending: bool = False  # Only a run can tell what it holds, once it has asked the devices.
    contents: dict[str | None, Content] = field(default_factory=dict)

    @property
    def reference(self) -> Columns | None:
        """The first file's columns, for the files that inherit its keys."""
        return next(iter(self.columns.values()), None)


@dataclass(frozen=True)
class DataOpener:
    """Opens one `data` of the spec. Mistakes are added to the document's."""

    document: Document
    path: KeyPath
    spec: DataSpec
    models: list[Model]
    history: History
    remote: Remote | None
    experiment_type: str | None
    id_names: tuple[str, ...]  # the columns that any phase is split by
    split_by: str | None = None  # the one that this data's phases are split by
    is_inherited: bool = False  # whether its keys on how to read are those of other data
    reference: Columns | None = None  # that other data's
    meaning: str | None = None  # what the labels are taken for, if that is settled

    def open(self, files: list[DataFile], *, may_be_absent: bool, must_wait: bool) -> OpenedData | None:
        """It `must_wait` if it inherits its keys from a file on a device, which has not been read yet."""
        spec = self.spec
        reading = self._plan_reading()
        if not reading:
            return None
        if self.meaning and not spec.raw:
            reading = replace(reading, meaning=self.meaning)
        reader = DataFiles(self.document, self.path, spec, self.remote)
        if any(not file.source for file in files):
            if may_be_absent and (stated := self._in_place_of_absent_file(reading)):
                return stated
            if not reader.exists_here():
                return None
        reachable = [file for file in files if self.remote or not file.source]
        if must_wait or all(map(self.history.is_awaiting, reachable)):
            self.history.await_files(files)
            return self._pending(reading)
        opened = self._open(reader, reachable, reading)
        self.history.await_files([file for file in files if file not in reachable])
        return opened

    def local_columns(self) -> Columns | None:
        """The columns of the local file, if it can be read. It is not converted."""
        reading = self._plan_reading()
        if not reading or not self.spec.path:
            return None
        try:
            headers = open_headers(self.document.resolve(self.spec.path), reading)
            if not headers:
                return None
            reading = without_ids(reading, headers, self.id_names)
            matcher = ColumnMatcher(self.spec.path, headers, reading, self._aliases, reference=None)
            return matcher.match([], is_inherited=False).columns
        except (DataError, OSError):
            return None

    def _plan_reading(self) -> Reading | None:
        return plan_reading(self.document, self.path, self.spec, self.models, self.experiment_type)

    def _in_place_of_absent_file(self, reading: Reading) -> OpenedData | None:
        """None if the file is there, or the spec does not say enough about it."""
        spec = self.spec
        if not spec.path or not spec.features or self.document.resolve(spec.path).exists():
            return None
        data = describe_unread_data(spec, self.models, reading, spec.features, spec.class_count)
        return OpenedData(data, {}) if data else None

    def _pending(self, reading: Reading) -> OpenedData | None:
        """Until a run asks the devices, the models say what their data must be like."""
        model = self.models[0]
        features = self.spec.features or model.inputs or 0
        class_count = self.spec.class_count or max(2, model.outputs or 0)
        data = describe_unread_data(self.spec, self.models, reading, features, class_count)
        return OpenedData(data, {}, is_pending=True) if data else None

    @property
    def _limits(self) -> list[int]:
        """What the models need the largest numbers to be below: counts of token ids, and 2 for a label of 0 or 1."""
        vocabularies = [model.vocabulary for model in self.models if model.layer("embedding")]
        outputs = [model.outputs for model in self.models if model.predicts == codes.TOKENS]
        binary = [2 for model in self.models if model.detector]
        return sorted({limit for limit in (*vocabularies, *outputs, *binary) if limit})

    @property
    def _aliases(self) -> tuple[str, ...]:
        """The names in the spec's `label_columns`, if it has names and not a count."""
        names = self.spec.label_names() or ()
        return names if all(names) else ()

    def _open(self, reader: DataFiles, files: list[DataFile], reading: Reading) -> OpenedData | None:
        matches = self._match(reader, files, reading)
        if not matches:
            return None
        datasets = reader.open({file: match.reading for file, match in matches.items()}, self._limits)
        if len(datasets) < len(files):
            return None
        for file, match in matches.items():
            self.document.notes += [f"{reader.location(file)}: {note}" for note in match.notes]
            datasets[file] = self._with_label_names(datasets[file], match.columns)
            self._check_shape(reader, file, datasets[file])
        opened = self._unite(datasets, {file: match.columns for file, match in matches.items()})
        if not opened:
            return None
        return replace(opened, contents={file.key: reader.content(file) for file in datasets})

    def _match(self, reader: DataFiles, files: list[DataFile], reading: Reading) -> dict[DataFile, Match] | None:
        """None unless every file matches. Without a reference, the first file becomes that of the others."""
        reference = self.reference
        matches: dict[DataFile, Match] = {}
        for file, headers in reader.headers(files, reading).items():
            try:
                match = self._match_file(reader.origin(file), file, headers, reading, reference)
            except DataError as error:
                reader.report(file, error)
                continue
            if headers:
                reference = reference or match.columns
            matches[file] = match
            self.history.add(file, match.columns)
        return matches if len(matches) == len(files) else None

    def _match_file(
        self, origin: str, file: DataFile, headers: Headers | None, reading: Reading, reference: Columns | None
    ) -> Match:
        """Raises DataError."""
        ids = find_ids(self.split_by, headers, reading) if self.split_by and not file.source else None
        if headers is None:
            return Match(reading, Columns(origin, features=(), labels=(), aliases=self._aliases), notes=())
        if ids and not reference:
            # Left out without a word, a last column would make the one before it the label.
            ids.require_unused(Choice((), choose_labels(headers, reading)))
        reading = without_ids(reading, headers, self.id_names)
        if ids and not ids.column.is_in_labels_file:
            reading = replace(reading, ignore=(*reading.ignore, ids.name))
        matcher = ColumnMatcher(origin, headers, reading, self._aliases, reference)
        match = matcher.match(self.history.columns(file), self.is_inherited)
        if not ids or not match.columns.choice:
            return match
        ids.require_unused(match.columns.choice)
        return replace(match, reading=replace(match.reading, ids=ids.column))

    def _with_label_names(self, dataset: Dataset, columns: Columns) -> Dataset:
        """With the names that the spec gives its labels, or else those that its header is known to have."""
        names = tuple("" if is_hidden(name) else name for name in columns.labels)
        if dataset.is_one_hot and (columns.aliases or all(names)):
            dataset = replace(dataset, classes=columns.aliases or names or dataset.classes)
        if columns.aliases and self._aliases:
            return replace(dataset, label_names=columns.aliases)
        return replace(dataset, label_names=names) if any(names) else dataset

    def _check_shape(self, reader: DataFiles, file: DataFile, dataset: Dataset) -> None:
        if not dataset.shape:
            return
        for name in file.weights_names:
            first = self.history.shapes.setdefault(name, dataset.shape)
            if are_scrambled(first, dataset.shape):
                cause = f"the samples of {reader.origin(file)} are {shape_text(dataset.shape)}"
                cause += f", and {name} has had {shape_text(first)}"
                self.document.report(self.path, cause, "give both files the same `image` and `channels_first`")
                return

    def _unite(self, opened: dict[DataFile, Dataset], columns: dict[DataFile, Columns]) -> OpenedData | None:
        """One description for all the files."""
        datasets = {file.key: dataset for file, dataset in opened.items()}
        if not self._check_alike(datasets):
            return None
        class_list = self._class_list()
        datasets = class_list.spelt_alike(datasets)
        classes = class_list.unite(datasets)
        if classes is None or not self._check_classes(classes):
            return None
        first = next(iter(datasets.values()))
        data = describe_data(
            self.spec,
            self.models,
            rows=datasets[None].rows if None in datasets else None,
            features=first.features,
            targets=first.targets,
            classes=classes,
            label_names=first.label_names,
        )
        named = [self._named_columns(file, each) for file, each in columns.items()]
        data = replace(
            data,
            feature_names=_agreed_names([each.features for each in named], first.features),
            target_names=_agreed_names([each.labels for each in named], len(first.label_names)),
        )
        return OpenedData(data, datasets, {file.key: each for file, each in columns.items()})

    def _check_alike(self, datasets: dict[str | None, Dataset]) -> bool:
        """Returns whether the files can be described together."""
        if self.spec.raw:
            if len(datasets) > 1:
                cause = "raw lines can come from only one file"
                self.document.report((*self.path, "raw"), cause, "read the experiment's file everywhere")
            return True
        descriptions = {}  # of one file for each layout
        for source, dataset in datasets.items():
            labels = "classes" if dataset.has_classes else f"{dataset.targets} values"
            layout = (dataset.features, dataset.targets, dataset.has_classes)
            descriptions[layout] = f"{source or self.spec.path} has {dataset.features} features and {labels}"
        if len(descriptions) > 1:
            cause = f"the sources' files differ: {some(descriptions.values(), 3)}"
            self.document.report(self.path, cause, "make them alike, or set experiment.type")
        return len(descriptions) == 1

    def _class_list(self) -> ClassList:
        expected = self.spec.class_count
        widths = {max(2, model.outputs) for model in self.models if model.outputs}
        if not expected and len(widths) == 1:
            [expected] = widths
        listed = listed_classes(self.spec)
        return ClassList(self.document, self.path, self.remote, self.history.classes, listed, expected)

    def _check_classes(self, classes: tuple[str, ...]) -> bool:
        """Returns whether there is anything to learn from them."""
        if len(classes) == 1:
            cause = f"every row has the label {classes[0]}"
            self.document.report((*self.path, "path"), cause, "set `label` to the column of classes")
            return False
        is_checked_by_name = bool(classes and listed_classes(self.spec))
        if self.spec.class_count not in (None, len(classes)) and not (is_checked_by_name or self.spec.raw):
            cause = f"the data has {len(classes)} classes"
            self.document.report((*self.path, "classes"), cause, f"write {len(classes)}, or leave it out")
        return True

    def _named_columns(self, file: DataFile, columns: Columns) -> Columns:
        """A file without a header goes by the names of an earlier one that fed the same weights."""
        if columns.features:
            return columns
        return self.history.first_named(file) or columns


def _agreed_names(namings: list[tuple[str, ...]], count: int) -> tuple[str, ...]:
    """The names that all files agree on, or none. Files for different models, such as tiles, need not agree."""
    given = [names for names in namings if any(names) and len(names) == count]
    keys = {tuple(map(name_key, names)) for names in given}
    return given[0] if len(keys) == 1 else ()
