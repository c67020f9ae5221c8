"""A hash of a data file's content, or a folder's."""

import os
import time
from pathlib import Path

import xxhash

from orchestrator.cache import CONVERTED_DATA
from orchestrator.storage import short_hash, write_private

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_SETTLED_SECONDS = 2  # A file that is changed again within one tick of its clock could keep its times.


def files_in(folder: Path) -> list[Path]:
    """In order of their paths, without hidden ones and those that file managers leave."""
    found = []
    for place, folders, files in os.walk(folder, followlinks=True):
        folders[:] = filter(_is_data, folders)
        found += [Path(place, name) for name in files if _is_data(name)]
    return sorted(found)


def fingerprint(path: Path) -> str:
    """It is worked out again only when a file's size or times have changed."""
    # A batch of CIFAR-10 takes the names of its classes from a file beside it.
    files = files_in(path) if path.is_dir() else [path, *sorted(path.parent.glob("batches.meta*"))]
    states = [file.stat() for file in files]
    stamps = [
        (str(file.absolute()), x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns)
        for file, x in zip(files, states, strict=True)
    ]
    entry = short_hash(stamps)
    known = CONVERTED_DATA.path / f"{entry}.hash"
    with CONVERTED_DATA.lease(entry):
        if known.exists():
            return known.read_text()
        is_settled = all(time.time() - state.st_ctime > _SETTLED_SECONDS for state in states)
        digest = xxhash.xxh3_128()
        for file, state in zip(files, states, strict=True):
            name = file.relative_to(path) if path.is_dir() else ""
            digest.update(os.fsencode(f"{name}\0{state.st_size}\0"))
            with file.open("rb") as content:
                while piece := content.read(1 << 20):
                    digest.update(piece)
        if is_settled:
            write_private(known, digest.hexdigest().encode())
    return digest.hexdigest()


def _is_data(name: str) -> bool:
    return not name.startswith(".") and name.lower() not in _CLUTTER
