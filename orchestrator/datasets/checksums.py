"""Notice that files in the cache are no longer what was written."""

import hashlib
from pathlib import Path

import xxhash

from orchestrator.storage import write_private


def record_checksum(file: Path, *companions: Path) -> None:
    write_private(_checksum_path(file), _checksum(file, *companions))


def is_cached(file: Path, *companions: Path) -> bool:
    """The checksum is written last, so without it the files were never complete."""
    return all(path.is_file() for path in (_checksum_path(file), file, *companions))


def is_intact(file: Path, *companions: Path) -> bool:
    """It reads every byte, because a failing disk changes neither a file's size nor its times."""
    return is_cached(file, *companions) and _checksum_path(file).read_bytes() == _checksum(file, *companions)


def _checksum_path(file: Path) -> Path:
    return file.with_name(f"{file.name}.xxh3")


def _checksum(*files: Path) -> bytes:
    digests = []
    for path in files:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, xxhash.xxh3_128).hexdigest())
    return " ".join(digests).encode()
