"""The files behind one `data` of the spec, whether they are here or on their sources' devices."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from orchestrator.datasets.columns import Headers
from orchestrator.datasets.dataset import Dataset
from orchestrator.datasets.fingerprint import fingerprint
from orchestrator.datasets.opening import open_dataset, open_headers
from orchestrator.datasets.problem import DataError
from orchestrator.datasets.reading import Reading
from orchestrator.domain.topology import Entity
from orchestrator.errors import SpecProblem
from orchestrator.spec.document import Document, KeyPath, nearest
from orchestrator.spec.schema.experiment import DataSpec


class Remote(Protocol):
    """Reads sources' own files on their devices. Everything goes by the source's name."""

    def headers(self, readings: dict[str, Reading]) -> dict[str, Headers | DataError | None]: ...

    def open(self, readings: dict[str, Reading], limits: list[int]) -> dict[str, Dataset | DataError]:
        """A device does not tell a file's largest numbers, only which of the `limits` they reach."""

    def stand_ins(self, datasets: dict[str, Dataset], classes: tuple[str, ...]) -> dict[str, list[str]]:
        """Names for the rare classes of each file that are not among `classes`."""


@dataclass(frozen=True)
class DataFile:
    source: Entity | None  # the source that has it on its device; None for the local file in the spec's `path`
    weights_names: tuple[str, ...]  # of the lone workers and groups that it feeds, as in `Worker.weights_name`

    @property
    def key(self) -> str | None:
        """What datasets are looked up by: the source's name, or None for the local file."""
        return self.source.name if self.source else None


@dataclass(frozen=True)
class Content:
    """Which samples a file has, whatever it is called and whichever columns are read."""

    origin: str
    identity: str  # a hash of the file, or its place on a device
    array: str | None  # that of the features, if an .npz file has several

    def has_rows_of(self, other: "Content") -> bool:
        are_different_arrays = None not in (self.array, other.array) and self.array != other.array
        return self.identity == other.identity and not are_different_arrays


@dataclass(frozen=True)
class DataFiles:
    """A file that cannot be read is left out of what a method returns, and its mistake is added to the document's."""

    document: Document
    path: KeyPath
    spec: DataSpec
    remote: Remote | None

    def exists_here(self) -> bool:
        document = self.document
        spec = self.spec
        if not spec.path:
            document.report((*self.path, "path"), "this required key is missing", "add `path`")
            return False
        paths = {"path": document.resolve(spec.path)}
        if spec.labels:
            paths["labels"] = document.resolve(spec.labels)
        for key, path in paths.items():
            if not path.exists():
                near = nearest(path.name, (each.name for each in path.parent.glob("*") if each.suffix == path.suffix))
                fix = f"did you mean '{near}'?" if near else "correct the path, which is relative to the spec"
                document.report((*self.path, key), f"there is no data file {path}", fix)
                return False
        return True

    def headers(self, files: list[DataFile], reading: Reading) -> dict[DataFile, Headers | None]:
        from_devices = self.remote.headers(self._on_devices(dict.fromkeys(files, reading))) if self.remote else {}
        found: dict[DataFile, Headers | None] = {}
        for file in files:
            try:
                answer = from_devices[file.source.name] if file.source else open_headers(self._local_path, reading)
            except DataError as error:
                answer = error
            if isinstance(answer, DataError):
                self.report(file, answer)
            else:
                found[file] = answer
        return found

    def open(self, readings: dict[DataFile, Reading], limits: list[int]) -> dict[DataFile, Dataset]:
        from_devices = self.remote.open(self._on_devices(readings), limits) if self.remote else {}
        found = {}
        for file, reading in readings.items():
            answer = from_devices[file.source.name] if file.source else try_open(self._local_path, reading)
            if isinstance(answer, DataError):
                self.report(file, answer)
                continue
            found[file] = answer
            self.document.notes += [f"{self.location(file)}: {note.text}" for note in answer.notes]
            if not file.source:
                self._check_stated(answer)
        return found

    def report(self, file: DataFile, error: DataError) -> None:
        place = error.file or self.location(file)
        if file.source and error.file:  # the file of labels is the only other one that a device names
            place = f"{file.source.device}:{self.spec.labels}"
        self.document.problems.append(SpecProblem(place, int(error.line), "", error.cause, error.fix))

    def location(self, file: DataFile) -> str:
        """Like `origin`, but the local file's path is resolved, so that the user can open it."""
        return self.origin(file) if file.source else str(self._local_path)

    def origin(self, file: DataFile) -> str:
        """The file as the spec names it."""
        return f"{file.source.device}:{file.source.file}" if file.source else str(self.spec.path)

    def content(self, file: DataFile) -> Content:
        identity = self.origin(file) if file.source else fingerprint(self._local_path)
        array = self.spec.arrays[0] if self.spec.arrays else None
        return Content(self.origin(file), identity, array)

    @property
    def _local_path(self) -> Path:
        return self.document.resolve(self.spec.path or ".")

    def _on_devices(self, readings: dict[DataFile, Reading]) -> dict[str, Reading]:
        """By source. A device gets the path of the labels as it is written, and not resolved beside the spec."""
        return {
            file.source.name: replace(reading, labels_file=reading.labels_file and self.spec.labels)
            for file, reading in readings.items()
            if file.source
        }

    def _check_stated(self, dataset: Dataset) -> None:
        """The spec may state these for when the file is absent. They must still be true when it is there."""
        for key, found in (("rows", dataset.rows), ("features", dataset.features)):
            if getattr(self.spec, key) not in (None, found):
                cause = f"{self.spec.path} has {found} {key}"
                self.document.report((*self.path, key), cause, f"write {found}, or leave it out")


def try_open(path: Path, reading: Reading) -> Dataset | DataError:
    try:
        return open_dataset(path, reading)
    except DataError as error:
        return error
