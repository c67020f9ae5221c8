"""Open an experiment's data as its models need it, or take the spec's word for files that are not here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.compiler.reading import padding, plan_reading
from orchestrator.datasets.cells import in_class_order
from orchestrator.datasets.dataset import Dataset, open_dataset
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import CLASSES, EITHER, IGNORED, Reading
from orchestrator.errors import Problem
from orchestrator.formats.flow import Data
from orchestrator.formats.model import Model
from orchestrator.formats.topology import Entity
from orchestrator.spec.document import Document, KeyPath, nearest
from orchestrator.spec.experiment_schema import DataSpec
from orchestrator.wording import some

Remote = Callable[[list[Entity], Reading], dict[str, Dataset | DataError]]  # opens sources' own files on their devices


@dataclass(frozen=True)
class Opened:
    data: Data
    datasets: dict[str | None, Dataset]  # by the source whose own file it is; None for the experiment's, if it is here


@dataclass(frozen=True)
class Opener:
    """Mistakes are added to the document's."""

    document: Document
    path: KeyPath
    spec: DataSpec
    models: list[Model]

    def open(
        self,
        kind: str | None,
        sources: list[Entity],
        remote: Remote | None,
        known: tuple[str, ...],
        may_be_absent: bool,
    ) -> Opened | None:
        """`known` are the classes of an earlier file, which keep their numbers if there are no others."""
        spec, reading = self.spec, plan_reading(self.document, self.path, self.spec, self.models, kind)
        readers, datasets = [source for source in sources if source.file], dict[str | None, Dataset | None]()
        if not reading:
            return None
        if len(readers) < len(sources):
            is_absent = may_be_absent and spec.path and spec.features and not self.document.resolve(spec.path).exists()
            if is_absent and (data := self._stated(reading, spec.features or 0, spec.classes)):
                return Opened(data, {})
            datasets[None] = self._open_here(reading)
        if remote and readers:
            found = remote(readers, replace(reading, labels_file=spec.labels))
            datasets |= {each.name: self._accept(f"{each.device}:{each.file}", found[each.name]) for each in readers}
        if not datasets:  # until a run asks the devices, the models say what their data must be like
            first = self.models[0]
            data = self._stated(reading, spec.features or first.inputs or 0, spec.classes or max(2, first.outputs or 0))
            return Opened(data, {}) if data else None
        whole = {key: dataset for key, dataset in datasets.items() if dataset}
        return self._unite(whole, known) if len(whole) == len(datasets) else None

    def _open_here(self, reading: Reading) -> Dataset | None:
        document, spec = self.document, self.spec
        if not spec.path:
            document.report((*self.path, "path"), "this required key is missing", "add `path`")
            return None
        for key, path in (("path", document.resolve(spec.path)), ("labels", document.resolve(spec.labels or "."))):
            if not path.exists():
                near = nearest(path.name, (each.name for each in path.parent.glob("*") if each.suffix == path.suffix))
                fix = f"did you mean '{near}'?" if near else "correct the path, which is relative to the spec"
                document.report((*self.path, key), f"there is no data file {path}", fix)
                return None
        path = document.resolve(spec.path)
        dataset = self._accept(str(path), try_open(path, reading))
        for key, found in (("rows", dataset.rows), ("features", dataset.features)) if dataset else ():
            if getattr(spec, key) not in (None, found):
                document.report((*self.path, key), f"{spec.path} has {found} {key}", f"write {found}, or leave it out")
        return dataset

    def _accept(self, label: str, found: Dataset | DataError) -> Dataset | None:
        if isinstance(found, DataError):
            device = label.partition(":")[0] + ":" if ":" in label else ""
            file = f"{device}{found.file}" if found.file else label
            self.document.problems.append(Problem(file, int(found.line), "", found.cause, found.fix))
            return None
        self.document.notes += [f"{label}: {note}" for note in found.notes]
        names = self.spec.label_names()
        if not names or not all(names):
            return found
        return replace(found, label_names=names, classes=names if len(names) == len(found.classes) else found.classes)

    def _unite(self, datasets: dict[str | None, Dataset], known: tuple[str, ...]) -> Opened | None:
        spec, report, first = self.spec, self.document.report, next(iter(datasets.values()))
        shapes = {(each.features, each.targets, bool(each.classes)): key or spec.path for key, each in datasets.items()}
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
        found, is_one_order = (
            {name for each in datasets.values() for name in each.classes},
            len({each.classes for each in datasets.values()}) == 1,
        )
        classes = known if found and found <= {*known} else first.classes if is_one_order else in_class_order(found)
        if len(classes) == 1:
            report(
                (*self.path, "path"), f"every row has the label {classes[0]}", "set `label` to the column of classes"
            )
            return None
        if spec.classes not in (None, len(classes)):
            report(
                (*self.path, "classes"),
                f"the data has {len(classes)} classes",
                f"write {len(classes)}, or leave it out",
            )
        rows = datasets[None].rows if None in datasets else None
        return Opened(self._data(rows, first.features, first.targets, classes, first.label_names), datasets)

    def _stated(self, reading: Reading, features: int, count: int | None) -> Data | None:
        spec, models, names = self.spec, self.models, self.spec.label_names()
        if names is None:
            names = ("",) * (len(reading.named) or reading.features is None or any(model.detector for model in models))
        classes: tuple[str, ...] = ()
        if reading.meaning in (CLASSES, EITHER) and len(names) > 1:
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


def try_open(path: Path, reading: Reading) -> Dataset | DataError:
    try:
        return open_dataset(path, reading)
    except DataError as error:
        return error
