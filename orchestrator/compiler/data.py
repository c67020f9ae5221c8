"""Open an experiment's data as its models need it, or take the spec's word for files that are not here."""

import math
from dataclasses import dataclass, field, replace

from orchestrator.compiler.classes import ClassList
from orchestrator.compiler.columns import Columns, Match, Matcher
from orchestrator.compiler.data_files import Content, DataFile, DataFiles, Remote
from orchestrator.compiler.history import History
from orchestrator.compiler.reading import padding, plan_reading
from orchestrator.datasets.cells import class_name, in_class_order
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.names import is_hidden, name_key
from orchestrator.datasets.opening import open_headers
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import CLASSES, EITHER, IGNORED, Reading
from orchestrator.domain import codes
from orchestrator.domain.experiment import Data
from orchestrator.domain.layers import shape_text
from orchestrator.domain.model import Model
from orchestrator.spec.document import Document, KeyPath
from orchestrator.spec.schema.experiment import DataSpec
from orchestrator.wording import some


@dataclass(frozen=True)
class Opened:
    data: Data
    datasets: dict[str | None, Dataset]  # by the source whose own file it is; None for the experiment's, if it is here
    columns: dict[str | None, Columns] = field(default_factory=dict)  # by the same keys
    is_pending: bool = False  # only a run can tell what it holds, once it has asked the devices
    contents: dict[str | None, Content] = field(default_factory=dict)  # by the keys of `datasets`

    @property
    def guide(self) -> Columns | None:
        """The first file's columns, for files that are read as it is."""
        return next(iter(self.columns.values()), None)


@dataclass(frozen=True)
class Opener:
    """Opens one `data` of the spec. Mistakes are added to the document's."""

    document: Document
    path: KeyPath
    spec: DataSpec
    models: list[Model]
    history: History
    remote: Remote | None
    is_inherited: bool = False  # whether its keys are those of other data
    guide: Columns | None = None  # that data's
    meaning: str | None = None  # what the labels are taken for, if that is settled

    def open(self, kind: str | None, files: list[DataFile], may_be_absent: bool, must_wait: bool) -> Opened | None:
        """It `must_wait` if it is read as a file on a device is, which has not been seen yet."""
        spec, reading = self.spec, plan_reading(self.document, self.path, self.spec, self.models, kind)
        if not reading:
            return None
        if self.meaning and not spec.raw:
            reading = replace(reading, meaning=self.meaning)
        reader = DataFiles(self.document, self.path, spec, self.remote)
        if any(not file.source for file in files):
            is_absent = may_be_absent and spec.path and spec.features and not self.document.resolve(spec.path).exists()
            if is_absent and (data := self._stated(reading, spec.features or 0, spec.class_count)):
                return Opened(data, {})
            if not reader.exists_here():
                return None
        reachable = [file for file in files if self.remote or not file.source]
        if must_wait or all(map(self.history.is_awaiting, reachable)):
            self.history.await_files(files)
            first = self.models[0]  # until a run asks the devices, the models say what their data must be like
            data = self._stated(
                reading, spec.features or first.inputs or 0, spec.class_count or max(2, first.outputs or 0)
            )
            return Opened(data, {}, is_pending=True) if data else None
        opened = self._open(reader, reachable, reading)
        self.history.await_files([file for file in files if file not in reachable])
        return opened

    def columns_here(self, kind: str | None) -> Columns | None:
        """Those of its file, if that is here and can be read, without converting it."""
        reading = plan_reading(self.document, self.path, self.spec, self.models, kind)
        if not reading or not self.spec.path:
            return None
        try:
            headers = open_headers(self.document.resolve(self.spec.path), reading)
            if not headers:
                return None
            return Matcher(self.spec.path, headers, reading, self._titles, None).match([], False).columns
        except (DataError, OSError):
            return None

    @property
    def _listed(self) -> tuple[str, ...]:
        return tuple(map(class_name, self.spec.classes)) if isinstance(self.spec.classes, list) else ()

    @property
    def _limits(self) -> list[int]:
        """What the models need the largest numbers to be below: counts of token ids, and 2 for a label of 0 or 1."""
        vocabularies = [model.vocabulary for model in self.models if model.layer("embedding")]
        outputs = [model.outputs for model in self.models if model.predicts == codes.TOKENS]
        marks = [2 for model in self.models if model.detector]
        return sorted({limit for limit in (*vocabularies, *outputs, *marks) if limit})

    @property
    def _titles(self) -> tuple[str, ...]:
        names = self.spec.label_names() or ()
        return names if all(names) else ()

    def _open(self, reader: DataFiles, files: list[DataFile], reading: Reading) -> Opened | None:
        if not (matches := self._match(reader, files, reading)):
            return None
        datasets = reader.open({file: match.reading for file, match in matches.items()}, self._limits)
        if len(datasets) < len(files):
            return None
        for file, match in matches.items():
            self.document.notes += [f"{reader.label(file)}: {note}" for note in match.notes]
            datasets[file] = self._titled(datasets[file], match.columns)
            self._check_shape(reader, file, datasets[file])
        opened = self._unite(datasets, {file: match.columns for file, match in matches.items()})
        return opened and replace(opened, contents={file.key: reader.content(file) for file in datasets})

    def _match(self, reader: DataFiles, files: list[DataFile], reading: Reading) -> dict[DataFile, Match] | None:
        """All of them, or none. The keys are taken for the first file's, and the others follow that."""
        titles, guide, matches = self._titles, self.guide, dict[DataFile, Match]()
        for file, headers in reader.headers(files, reading).items():
            origin = reader.origin(file)
            if headers is None:
                matches[file] = Match(reading, Columns(origin, (), (), titles), ())
                self.history.add(file, matches[file].columns)
                continue
            try:
                matcher = Matcher(origin, headers, reading, titles, guide)
                matches[file] = matcher.match(self.history.columns(file), self.is_inherited)
            except DataError as error:
                reader.report(file, error)
                continue
            guide = guide or matches[file].columns
            self.history.add(file, matches[file].columns)
        return matches if len(matches) == len(files) else None

    def _titled(self, dataset: Dataset, columns: Columns) -> Dataset:
        """With the names that the spec gives its labels, or else those that its header is known to have."""
        names = tuple("" if is_hidden(name) else name for name in columns.labels)
        if dataset.is_one_hot and (columns.titles or all(names)):
            dataset = replace(dataset, classes=columns.titles or names or dataset.classes)
        if columns.titles and self._titles:
            return replace(dataset, label_names=columns.titles)
        return replace(dataset, label_names=names) if any(names) else dataset

    def _check_shape(self, reader: DataFiles, file: DataFile, dataset: Dataset) -> None:
        """The same count of numbers in another shape would scramble every picture without an error."""
        if not dataset.shape:
            return
        for owner in file.owners:
            first = self.history.shapes.setdefault(owner, dataset.shape)
            sides = [[side for side in shape if side > 1] for shape in (first, dataset.shape)]
            if math.prod(first) == dataset.features and min(map(len, sides)) > 1 and sides[0] != sides[1]:
                cause = f"the samples of {reader.origin(file)} are {shape_text(dataset.shape)}"
                cause += f", and {owner} has had {shape_text(first)}"
                self.document.report(self.path, cause, "give both files the same `image` and `channels_first`")
                return

    def _unite(self, opened: dict[DataFile, Dataset], columns: dict[DataFile, Columns]) -> Opened | None:
        spec, report, first = self.spec, self.document.report, next(iter(opened.values()))
        datasets = {file.key: dataset for file, dataset in opened.items()}
        shapes = {(each.features, each.targets, each.has_classes): key or spec.path for key, each in datasets.items()}
        if len(shapes) > 1 and not spec.raw:
            listed = (
                f"{name} has {x} features and {'classes' if has else f'{y} values'}"
                for (x, y, has), name in shapes.items()
            )
            report(
                self.path, f"the sources' files differ: {some(listed, 3)}", "make them alike, or set experiment.type"
            )
            return None
        if spec.raw and len(datasets) > 1:
            report(
                (*self.path, "raw"), "raw lines can come from only one file", "read the experiment's file everywhere"
            )
        widths = {max(2, model.outputs) for model in self.models if model.outputs}
        expected = spec.class_count or (widths.pop() if len(widths) == 1 else None)
        uniting = ClassList(self.document, self.path, self.remote, self.history.classes, self._listed, expected)
        datasets = uniting.spelt_alike(datasets)
        if (classes := uniting.unite(datasets)) is None:
            return None
        if len(classes) == 1:
            report(
                (*self.path, "path"), f"every row has the label {classes[0]}", "set `label` to the column of classes"
            )
            return None
        if spec.class_count not in (None, len(classes)) and not (self._listed and classes):
            report(
                (*self.path, "classes"),
                f"the data has {len(classes)} classes",
                f"write {len(classes)}, or leave it out",
            )
        rows = datasets[None].rows if None in datasets else None
        data = self._data(rows, first.features, first.targets, classes, first.label_names)
        named = [each if each.features else self.history.first_named(file) or each for file, each in columns.items()]
        data = replace(
            data,
            feature_names=_shared([each.features for each in named], first.features),
            target_names=_shared([each.labels for each in named], len(first.label_names)),
        )
        return Opened(data, datasets, {file.key: each for file, each in columns.items()})

    def _stated(self, reading: Reading, features: int, count: int | None) -> Data | None:
        spec, models, names = self.spec, self.models, self.spec.label_names()
        if names is None:
            names = ("",) * (len(reading.named) or reading.features is None or any(model.detector for model in models))
        classes: tuple[str, ...] = ()
        if reading.meaning in (CLASSES, EITHER) and self._listed:
            classes = in_class_order(set(self._listed))
        elif reading.meaning in (CLASSES, EITHER) and len(names) > 1:
            classes = tuple(name or str(index) for index, name in enumerate(names))
        elif reading.meaning in (CLASSES, EITHER) and (count or spec.label_columns):
            classes = tuple(map(str, range(count or max(2, *(model.outputs or 0 for model in models), 0))))
        elif reading.meaning == CLASSES:
            return None
        targets = 0 if reading.meaning == IGNORED else 1 if classes else len(names)
        return self._data(spec.rows, features, targets, classes, names)

    def _data(
        self, rows: int | None, features: int, targets: int, classes: tuple[str, ...], names: tuple[str, ...]
    ) -> Data:
        spec, widths = self.spec, [model.outputs for model in self.models]
        if len(names) == 1 and len(classes) == 2 and set(widths) <= {None, 1}:
            names = (names[0] or classes[1],)  # stock's single 0/1 column
        elif classes:
            names = classes[1:] if 1 in widths else classes
        names = tuple(name or f"label{index + 1}" for index, name in enumerate(names))
        data = Data(spec.path or "data.csv", features, targets, classes, names, spec.holdout, spec.shuffle, rows)
        return replace(data, is_mixed=bool(spec.holdout), is_raw=spec.raw, pad=padding(spec, self.models))


def _shared(namings: list[tuple[str, ...]], count: int) -> tuple[str, ...]:
    """The names that all files agree on. Those of different models, such as tiles, need not."""
    given = [names for names in namings if any(names) and len(names) == count]
    keys = {tuple(map(name_key, names)) for names in given}
    return given[0] if len(keys) == 1 else ()
