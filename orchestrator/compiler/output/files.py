"""Files to push, known by their content."""

import hashlib
import io
import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import locations
from orchestrator.storage import file_hash


@dataclass(frozen=True)
class File:
    source: bytes | Path = field(repr=False)  # It may be a private key.
    sha256: str
    size: int
    executable: bool = False

    @classmethod
    def of(cls, source: bytes | Path) -> "File":
        if isinstance(source, bytes):
            return cls(source, hashlib.sha256(source).hexdigest(), len(source))
        status = source.stat()
        return cls(source, file_hash(source), status.st_size, executable=bool(status.st_mode & stat.S_IXUSR))

    def chunks(self) -> Iterator[bytes]:
        file = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb")
        with file:
            while chunk := file.read(1 << 20):
                yield chunk

    @property
    def version(self) -> str:
        return self.sha256 + ("+x" if self.executable else "")


def gather(root: Path, name: str) -> dict[str, File]:
    """The file `name`, or all those in the folder, by their paths from `root`."""
    if (root / name).is_file():
        return {name: File.of(root / name)}
    paths = []
    for folder, folders, files in os.walk(root / name, followlinks=True):
        folders[:] = [each for each in folders if each not in ("__pycache__", ".git", ".deploy", ".venv")]
        paths += [Path(folder, file) for file in files]
    return {path.relative_to(root).as_posix(): File.of(path) for path in sorted(paths) if path.is_file()}


def runtime_files(*parts: str) -> dict[str, File]:
    """The Python files of these parts of deploy itself, for a device."""
    package = locations.PACKAGE.name
    files = {}
    for part in parts:
        for name, file in gather(locations.PACKAGE.parent, f"{package}/{part}").items():
            if name.endswith(".py"):
                files[name] = file
    # The real one offers the operator's API, which devices do not get.
    files[f"{package}/__init__.py"] = File.of(b"")
    return files
