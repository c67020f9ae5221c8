"""A file that a verb writes for the user ends in a comment with its checksum. Only such a file is ever replaced.

Where the format has no comments, as in CSV, the checksum is in a list beside the file.
"""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.storage import json_bytes, write_whole
from orchestrator.stored_formats import require_known_format

HASH_COMMENT = "# {}"
MARKUP_COMMENT = "<!-- {} -->"
MERMAID_COMMENT = "%% {}"
LIST_FILE = ".report-checksums.json"
LIST_FORMAT = 1


def write_stamped(
    path: Path, content: bytes, writer: str, comment: str, is_unstamped_output: Callable[[bytes], bool] | None = None
) -> None:
    """`is_unstamped_output` recognises what `writer` wrote in release 0.1.0, which had no checksums."""

    def is_ours(found: bytes) -> bool:
        if found == content or _has_intact_stamp(found, writer):
            return True
        return is_unstamped_output is not None and is_unstamped_output(found)

    require_replaceable(path, writer, is_ours)
    write_whole(path, [content, _stamp(content, writer, comment)])


def write_listed(folder: Path, files: Mapping[str, bytes], writer: str) -> None:
    """Nothing is written unless all can be."""
    listed = require_listed(folder, files, writer)
    for name, content in files.items():
        # The list comes first and keeps the old checksum, so a file is known wherever this process is killed.
        path = folder / name
        listed[name] = [_checksum(content), *([_checksum(path.read_bytes())] if path.exists() else [])]
    write_whole(folder / LIST_FILE, [json_bytes({"format": LIST_FORMAT, "files": listed})])
    for name, content in files.items():
        write_whole(folder / name, [content])


def require_listed(folder: Path, names: Iterable[str], writer: str) -> dict[str, list[str]]:
    """Returns the folder's list: the checksums that each file may have."""
    path = folder / LIST_FILE
    try:
        content = json.loads(path.read_bytes())
        require_known_format(path, content["format"], LIST_FORMAT)
        listed = {name: list(checksums) for name, checksums in dict(content["files"]).items()}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        listed = {}  # Without a list, every file is the user's.
    for name in names:
        require_replaceable(folder / name, writer, functools.partial(_is_among, listed.get(name, [])))
    return listed


def require_replaceable(path: Path, writer: str, is_ours: Callable[[bytes], bool]) -> None:
    """An empty file, as from mktemp, holds nothing to lose."""
    if not os.path.lexists(path):
        return
    if path.is_file() and (not path.stat().st_size or is_ours(path.read_bytes())):
        return
    raise UsageError(
        f"{path} already exists and is not what {writer} wrote there, so it is kept. Move it, or name another file.",
        "already_exists",
    )


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_among(checksums: list[str], content: bytes) -> bool:
    return _checksum(content) in checksums


def _stamp(content: bytes, writer: str, comment: str) -> bytes:
    return comment.format(f"Written by {writer}, checksum {_checksum(content)}").encode() + b"\n"


def _has_intact_stamp(found: bytes, writer: str) -> bool:
    last_line = re.search(rb"(?m)^.*\n\Z", found[-200:])
    if not last_line:
        return False
    content = found.removesuffix(last_line[0])
    comments = HASH_COMMENT, MARKUP_COMMENT, MERMAID_COMMENT
    return any(last_line[0] == _stamp(content, writer, comment) for comment in comments)
