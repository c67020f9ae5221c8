"""A data file, converted once and cached by its content."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path

from orchestrator import locations
from orchestrator.datasets.labels import Labels
from orchestrator.formats.records import from_json, to_json
from orchestrator.storage import file_hash, json_bytes, short_hash, write_private

FORMAT = 2


@dataclass(frozen=True)
class Span:
    low: float
    high: float
    is_whole: bool


@dataclass(frozen=True)
class Dataset:
    name: str
    rows: int
    features: int
    targets: int
    classes: tuple[str, ...]
    label_names: tuple[str, ...]  # one for each label column of the file; blank without a header
    feature_span: Span
    target_span: Span | None

    @property
    def matrix(self) -> Path:
        """Little-endian float32, `rows` by `features` + `targets`."""
        return matrix_path(self.name)


def matrix_path(name: str) -> Path:
    return locations.cache("data", f"{name}.f32")


def open_dataset(path: Path, labels: Labels) -> Dataset:
    """Raises DataError for what is wrong in the file, and OSError if it cannot be read."""
    name = short_hash([FORMAT, file_hash(path), astuple(labels)])
    summary = matrix_path(name).with_suffix(".json")
    if not (summary.exists() and matrix_path(name).exists()):
        from orchestrator.datasets.convert import convert  # NumPy is slow to import, and a cached file needs none

        write_private(summary, json_bytes(to_json(convert(path, labels, name))))
    return from_json(Dataset, json.loads(summary.read_bytes()))
