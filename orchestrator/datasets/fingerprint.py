"""A hash of a data file's content, or a folder's."""

import os
import time
from pathlib import Path

import xxhash

from orchestrator import locations
from orchestrator.storage import short_hash, write_private

_CLUTTER = ("thumbs.db", "desktop.ini", "__macosx")
_SETTLED_SECONDS = 2  # a file changed within one tick of its clock could keep its times


def files_in(folder: Path) -> list[Path]:
    """In order of their paths, without hidden ones and those that file managers leave."""
    found = []
    for place, folders, files in os.walk(folder, followlinks=True):
        folders[:], files[:] = (
            [x for x in names if x[0] != "." and x.lower() not in _CLUTTER] for names in (folders, files)
        )
        found += [Path(place, name) for name in files]
    return sorted(found)


def fingerprint(path: Path) -> str:
    """It is worked out again only when a file's size or times have changed."""
    files = files_in(path) if path.is_dir() else [path, *sorted(path.parent.glob("batches.meta*"))]
    states = [file.stat() for file in files]
    stamps = [
        (str(file.absolute()), x.st_ino, x.st_size, x.st_mtime_ns, x.st_ctime_ns)
        for file, x in zip(files, states, strict=True)
    ]
    known = locations.cache("data", f"{short_hash(stamps)}.hash")
    if known.exists():
        return known.read_text()
    digest, is_settled = xxhash.xxh3_128(), all(time.time() - state.st_ctime > _SETTLED_SECONDS for state in states)
    for file, state in zip(files, states, strict=True):
        digest.update(os.fsencode(f"{file.relative_to(path) if path.is_dir() else ''}\0{state.st_size}\0"))
        with file.open("rb") as content:
            while piece := content.read(1 << 20):
                digest.update(piece)
    if is_settled:
        write_private(known, digest.hexdigest().encode())
    return digest.hexdigest()
