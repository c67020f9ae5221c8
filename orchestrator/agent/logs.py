"""An entity's log: two files of bounded size, in which each line starts with its time in UTC."""

from __future__ import annotations

import os
import time

from .masking import Mask
from .records import UNIT

TYPE_CHECKING = False
if TYPE_CHECKING:
    from orchestrator.protocol.agent_calls import LogCursor, LogTail

    from .request import Request

FILE_BYTES = 1 << 20
LINE_BYTES = 8192


class LogWriter:
    def __init__(self, folder: str) -> None:
        self._path = os.path.join(folder, "log")
        self._partial = b""
        unit = UNIT.read(folder)
        # Whoever collects a job's log hides the values of `env`, so a long line is not broken within one.
        self._mask = Mask(unit.get("masked", {}), kept_whole=unit["env"].values()) if unit else Mask({})

    def note(self, text: str) -> None:
        self._partial += self._mask.flush()
        self.write((b"\n" if self._partial else b"") + f"[deploy] {text}\n".encode(errors="surrogateescape"))

    def write(self, output: bytes) -> None:
        *lines, self._partial = (self._partial + self._mask.feed(output)).split(b"\n")
        if len(self._partial) > LINE_BYTES:
            lines.append(self._partial)
            self._partial = b""
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03d}Z ".encode()
        text = b"".join(stamp + line + b"\n" for line in lines)[-FILE_BYTES:]
        try:
            if os.path.exists(self._path) and os.path.getsize(self._path) + len(text) > FILE_BYTES:
                os.replace(self._path, self._path + ".1")
            with open(self._path, "ab") as file:
                file.write(text)
        except OSError:
            pass  # a full disk must not take the entity down


def tail(folder: str, count: int, cursor: LogCursor | None = None) -> LogTail:
    """The last `count` lines, or all those after `cursor`; and the cursor for next time."""
    text = b""
    next_cursor: LogCursor | None = None
    known_head, known_offset = cursor or (None, 0)
    for name in ("log", "log.1"):
        try:
            with open(os.path.join(folder, name), "rb") as file:
                # Inodes are reused at once, so a file is known by how it starts.
                head = file.readline(100).hex()
                start = known_offset if head == known_head else 0
                file.seek(start)
                content = file.read()
        except FileNotFoundError:
            continue
        whole_lines = content[: content.rfind(b"\n") + 1]
        text = whole_lines + text
        if head and not next_cursor:
            next_cursor = head, start + len(whole_lines)
        if start or (not cursor and text.count(b"\n") >= count):
            break
    lines = text.decode(errors="replace").split("\n")[:-1]
    if not cursor:
        lines = lines[max(0, len(lines) - count) :]
    return {"lines": lines, "cursor": next_cursor or cursor}


def read(request: Request, names: list[str], count: int, cursors: dict[str, LogCursor | None]) -> dict[str, LogTail]:
    """The logs of the named entities, or with no names, of all."""
    chosen = [name for name in request.slot.entity_names() if not names or name in names]
    return {name: tail(request.slot.entity(name), count, cursors.get(name)) for name in chosen}
