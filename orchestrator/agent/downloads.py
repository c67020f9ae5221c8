"""List the device's files, and give their content to the operator in pieces."""

from __future__ import annotations

import os
import stat

from .slot import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    from .request import Request

    class FoundFile(TypedDict):
        name: str  # relative to the listing's `base`
        size: int
        mode: int
        modified: int  # in nanoseconds
        changed: int  # as `modified`, but a copy or a move renews it too

    class Listing(TypedDict):
        base: str
        files: list[FoundFile]
        folders: list[str]
        skipped: dict[str, str]  # what is neither a file nor a folder, and what it is
        unreadable: dict[str, str]  # each with the cause

    class Span(TypedDict):
        name: str
        offset: int
        size: int

    class PieceNote(TypedDict):
        size: int
        modified: int  # of the file, after the piece was read
        problem: str | None

    class Pieces(TypedDict):
        content: bytes
        notes: list[PieceNote]


MAX_FILES = 1_000_000
_HASH_BYTES = 1 << 20


def find(request: Request, path: str) -> Listing:
    """The file or folder at `path`, under its own name. A relative path starts where `exec` runs."""
    from .execution import working_folder

    path = os.path.expanduser(path)
    path = os.path.normpath(path if os.path.isabs(path) else os.path.join(working_folder(request), path))
    try:
        os.stat(path)
    except OSError as error:
        raise Refusal(f"cannot read {path}: {error.strerror}. Check the path.", "device_file_error") from None
    base, name = os.path.split(path)
    return walk(request, base, name)


def walk(request: Request, base: str, top: str) -> Listing:
    """A link to a file counts as that file. A link to a folder may lead in a circle, so only `top` may be one."""
    found: Listing = {"base": base, "files": [], "folders": [], "skipped": {}, "unreadable": {}}
    pending = [top]
    while pending:
        request.tick()
        name = pending.pop()
        path = os.path.join(base, name)
        try:
            status = os.stat(path)
            if stat.S_ISREG(status.st_mode):
                if not os.access(path, os.R_OK):
                    found["unreadable"][name] = "Permission denied"
                    continue
                if not status.st_size and _is_generated(path):
                    found["unreadable"][name] = "the kernel makes it up as it is read, so use `deploy exec -- cat`"
                    continue
                found["files"].append(_describe(name, status))
            elif not stat.S_ISDIR(status.st_mode):
                found["skipped"][name] = "it is not a regular file"
            elif name != top and os.path.islink(path):
                found["skipped"][name] = "it is a link to a folder"
            else:
                pending += [os.path.join(name, child) for child in sorted(os.listdir(path), reverse=True)]
                found["folders"].append(name)
        except FileNotFoundError:
            if os.path.islink(path):
                found["skipped"][name] = "it is a link to nothing"
        except OSError as error:
            found["unreadable"][name] = str(error.strerror)
        if len(found["files"]) + len(pending) > MAX_FILES:
            cause = f"{os.path.join(base, top)} has over {MAX_FILES:,} files. Pack them into an archive there."
            raise Refusal(cause, "device_file_error")
    return found


def _is_generated(path: str) -> bool:
    """A file in /proc has content, though its size is 0."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return bool(os.read(descriptor, 1)) and not os.fstat(descriptor).st_size
    finally:
        os.close(descriptor)


def _describe(name: str, status: os.stat_result) -> FoundFile:
    return {
        "name": name,
        "size": status.st_size,
        "mode": status.st_mode & 0o777,
        "modified": status.st_mtime_ns,
        "changed": status.st_ctime_ns,
    }


def read(request: Request, base: str, spans: list[Span]) -> Pieces:
    """A file that cannot be read does not keep the others from being given."""
    pieces = []
    notes: list[PieceNote] = []
    for span in spans:
        request.tick()
        try:
            with open(os.path.join(base, span["name"]), "rb") as file:
                file.seek(span["offset"])
                piece = file.read(span["size"])
                notes.append({"size": len(piece), "modified": os.fstat(file.fileno()).st_mtime_ns, "problem": None})
            pieces.append(piece)
        except OSError as error:
            notes.append({"size": 0, "modified": 0, "problem": str(error.strerror)})
    return {"content": b"".join(pieces), "notes": notes}


def hashes(request: Request, base: str, sizes: dict[str, int]) -> dict[str, str]:
    """The SHA-256 of so many bytes from the start of each file. One that cannot be read is left out."""
    import hashlib

    found = {}
    for name, size in sizes.items():
        digest = hashlib.sha256()
        try:
            with open(os.path.join(base, name), "rb") as file:
                for offset in range(0, size, _HASH_BYTES):
                    request.tick()
                    digest.update(file.read(min(_HASH_BYTES, size - offset)))
        except OSError:
            continue
        found[name] = digest.hexdigest()
    return found
