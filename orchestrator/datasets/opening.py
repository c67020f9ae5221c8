"""Open a data file. It is converted once, and cached by its content."""

import contextlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import replace
from gzip import BadGzipFile
from pathlib import Path

from orchestrator.cache import CONVERTED_DATA
from orchestrator.datasets.checksums import is_cached, is_intact, record_checksum
from orchestrator.datasets.columns import Headers
from orchestrator.datasets.dataset import Dataset, matrix_path
from orchestrator.datasets.fingerprint import fingerprint
from orchestrator.datasets.problem import DataError, Kind, Note
from orchestrator.datasets.reading import RAW, Reading
from orchestrator.domain.codec import from_json, to_json
from orchestrator.storage import json_bytes, short_hash, write_private

FORMAT = 3  # of the matrix. It is part of a dataset's name, and so of the recipe by which a run is resumed.
SUMMARY_FORMAT = 2


def open_dataset(path: Path, reading: Reading) -> Dataset:
    """Raises DataError for what is wrong in the files, and OSError if they cannot be read."""
    reading = _with_labels_beside(path, reading)
    name = _name(path, reading)
    matrix, summary = matrix_path(name), _summary_path(name)
    with CONVERTED_DATA.lease(name):
        # This is asked first, or a copy that another command finishes in between would count as damaged.
        was_cached = is_cached(summary, matrix)
        if is_intact(summary, matrix):
            return stored_dataset(name)
        from orchestrator.datasets.convert import convert  # NumPy is slow to import, and a cached file needs none.

        with _reporting_damaged_archives():
            dataset = convert(path, reading, name)
        write_private(summary, json_bytes(to_json(dataset)))
        record_checksum(summary, matrix)
        CONVERTED_DATA.prune()
    if was_cached:
        note = f"its converted copy {matrix} had changed, so it was converted again. If that recurs, check the disk"
        return replace(dataset, notes=(*dataset.notes, Note(note, Kind.RECONVERTED)))
    return dataset


def stored_dataset(name: str) -> Dataset:
    """One that has just been opened."""
    with CONVERTED_DATA.lease(name):
        return from_json(Dataset, json.loads(_summary_path(name).read_bytes()))


def open_headers(path: Path, reading: Reading) -> Headers | None:
    """None for raw lines and folders, which have no columns to match. It raises what `open_dataset` does."""
    if reading.meaning == RAW or path.is_dir():
        return None
    reading = _with_labels_beside(path, reading)
    name = _name(path, reading)
    cached = CONVERTED_DATA.path / f"{name}.headers{SUMMARY_FORMAT}.json"
    with CONVERTED_DATA.lease(name):
        if is_intact(cached):
            return from_json(Headers, json.loads(cached.read_bytes()))
        from orchestrator.datasets.headers import read_headers  # NumPy is slow to import.

        with _reporting_damaged_archives():
            headers = read_headers(path, reading)
        write_private(cached, json_bytes(to_json(headers)))
        record_checksum(cached)
    return headers


def _with_labels_beside(path: Path, reading: Reading) -> Reading:
    """MNIST's labels are found by the name of its images."""
    beside = path.with_name(path.name.replace("images", "labels").replace("idx3", "idx1"))
    if not reading.labels_file and reading.trailing != 0 and "idx3" in path.name and beside.is_file():
        return replace(reading, labels_file=str(beside))
    return reading


def _name(path: Path, reading: Reading) -> str:
    """It follows from the files' contents and how they are read, and not from where they are."""
    if reading.labels_file:
        reading = replace(reading, labels_file=fingerprint(Path(reading.labels_file)))
    return short_hash([FORMAT, fingerprint(path), to_json(reading)])


def _summary_path(name: str) -> Path:
    return CONVERTED_DATA.path / f"{name}.summary{SUMMARY_FORMAT}.json"


@contextlib.contextmanager
def _reporting_damaged_archives() -> Iterator[None]:
    try:
        yield
    except (EOFError, BadGzipFile, zipfile.BadZipFile, zlib.error) as error:
        raise DataError(1, f"the packed file is damaged: {error}", "copy it again", kind=Kind.DAMAGED) from None
