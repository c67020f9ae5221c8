"""Files to push, known by their content."""

import hashlib
import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator import locations
from orchestrator.storage import file_hash


@dataclass(frozen=True)
class File:
    source: bytes | Path = field(repr=False)  # it may be a key
    sha256: str
    size: int
    executable: bool = False

    @classmethod
    def of(cls, source: bytes | Path) -> "File":
        if isinstance(source, bytes):
            return cls(source, hashlib.sha256(source).hexdigest(), len(source))
        status = source.stat()
        return cls(source, file_hash(source), status.st_size, bool(status.st_mode & 0o100))

    def chunks(self) -> Iterator[bytes]:
        with io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source.open("rb") as file:
            yield from iter(lambda: file.read(1 << 20), b"")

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
    root, package = locations.PACKAGE.parent, locations.PACKAGE.name
    found = {name: file for part in parts for name, file in gather(root, f"{package}/{part}").items()}
    return {name: file for name, file in found.items() if name.endswith(".py")} | {
        f"{package}/__init__.py": File.of(b"")
    }
