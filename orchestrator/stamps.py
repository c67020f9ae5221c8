"""A file that a verb writes for the user ends in a comment with its checksum. Only such a file is ever replaced."""

import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from orchestrator.errors import UsageError
from orchestrator.storage import write_whole

HASH_COMMENT = "# {}"
MARKUP_COMMENT = "<!-- {} -->"
MERMAID_COMMENT = "%% {}"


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


def _stamp(content: bytes, writer: str, comment: str) -> bytes:
    checksum = hashlib.sha256(content).hexdigest()[:16]
    return comment.format(f"Written by {writer}, checksum {checksum}").encode() + b"\n"


def _has_intact_stamp(found: bytes, writer: str) -> bool:
    last_line = re.search(rb"(?m)^.*\n\Z", found[-200:])
    if not last_line:
        return False
    content = found.removesuffix(last_line[0])
    comments = HASH_COMMENT, MARKUP_COMMENT, MERMAID_COMMENT
    return any(last_line[0] == _stamp(content, writer, comment) for comment in comments)
