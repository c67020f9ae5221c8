"""A data file, converted once and cached by its content."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from orchestrator import locations
from orchestrator.storage import file_hash, json_bytes, short_hash, write_private

FORMAT = 1


@dataclass(frozen=True)
class Dataset:
    matrix: Path  # little-endian float32, `rows` by `features` + 1
    rows: int
    features: int
    classes: tuple[str, ...]


def open_dataset(path: Path, label: str | None) -> Dataset:
    """Raises DataError for what is wrong in the file, and OSError if it cannot be read."""
    matrix = locations.cache("data", short_hash([FORMAT, file_hash(path), label]) + ".f32")
    summary = matrix.with_suffix(".json")
    if not (summary.exists() and matrix.exists()):
        write_private(summary, json_bytes(_convert(path, label, matrix)))
    facts = json.loads(summary.read_bytes())
    return Dataset(matrix, facts["rows"], facts["features"], tuple(facts["classes"]))


def _convert(path: Path, label: str | None, matrix: Path) -> dict[str, object]:
    # NumPy is slow to import, and a cached file needs none of this.
    import numpy as np

    from orchestrator.datasets.layout import is_number
    from orchestrator.datasets.text import TextReader

    reader = TextReader(path, label)
    matrix.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryDirectory(dir=matrix.parent) as scratch:
        draft, labels = Path(scratch, "matrix"), []
        with draft.open("wb") as file:
            for block in reader.blocks():
                block.tofile(file)
                labels.append(block[:, -1].astype(np.int32))
        classes = sorted(reader.classes, key=lambda name: int(name) if is_number(name) else name)
        ranks = np.argsort([reader.classes[name] for name in classes])
        rows = np.memmap(draft, dtype="<f4", mode="r+").reshape(-1, reader.layout.columns)
        rows[:, -1] = ranks[np.concatenate(labels)]
        draft.replace(matrix)
    return {"rows": len(rows), "features": reader.layout.columns - 1, "classes": classes}
