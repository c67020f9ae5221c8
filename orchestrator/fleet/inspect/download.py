"""Copy files from devices into a folder for each: every file whole or not at all, and none outside that folder."""

from __future__ import annotations

import hashlib
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

from orchestrator.agent import downloads
from orchestrator.errors import Cause, DeployError
from orchestrator.events import Events
from orchestrator.fleet.connection import Connection
from orchestrator.fleet.parallel import DeviceErrors, Remark, attempt
from orchestrator.storage import file_hash
from orchestrator.wording import count, some

if TYPE_CHECKING:
    from orchestrator.agent.downloads import FoundFile, Listing, Span

BATCH_BYTES = 2 << 20  # all that is in memory at once for one device
BATCH_FILES = 1000
_TIDYING_SECONDS = 10
_OWNER_READS_AND_WRITES = 0o600


@dataclass(frozen=True)
class Fetched:
    files: dict[str, list[Path]]  # by device, as they are named here
    errors: dict[str, Cause]

    @property
    def ok(self) -> bool:
        return not self.errors

    def failure(self) -> DeviceErrors | None:
        if not self.errors:
            return None
        well = [(name, Remark("all was fetched")) for name in self.files if name not in self.errors]
        summary = f"the fetch failed on {len(self.errors)} of {count(len(self.files), 'device')}"
        codes = {cause.code for cause in self.errors.values()}
        return DeviceErrors(summary, [*self.errors.items(), *well], codes.pop() if len(codes) == 1 else "device_failed")

    def to_json(self) -> dict[str, object]:
        failure = self.failure()
        outcome = failure.to_json() if failure else {"ok": True}
        devices = [
            {"device": name, "files": [str(path) for path in paths], "error": self.errors.get(name)}
            for name, paths in self.files.items()
        ]
        return outcome | {"devices": devices}


@dataclass(frozen=True)
class _Piece:
    name: str
    content: bytes
    modified: int
    problem: str | None


class _Unfit(Exception):
    """One file cannot be copied, and the others still can."""


class Download:
    def __init__(self, connection: Connection, listing: Listing, parent: Path, events: Events, replaces: bool) -> None:
        """The files go into a folder in `parent` that has the device's name.

        Unless it `replaces`, a file there that differs from the device's stops it before anything is written.
        """
        self.saved: list[Path] = []  # with those that were here already
        self._problems = dict(listing["unreadable"])  # why a file was not copied, by its name
        self._replaces = replaces
        self._connection = connection
        self._listing = listing
        self._folder = parent / connection.device
        self._real_folder = parent.resolve() / connection.device
        self._events = events
        self._wanted = {file["name"]: file for file in listing["files"]}
        self._replaceable: set[Path] = set()
        self._has_draft = threading.Lock()
        self._is_abandoned = False

    def perform(self) -> None:
        for name, reason in self._listing["skipped"].items():
            self._events.warning(f"{self._connection.device}: {name} is left out, since {reason}")
        folders = [self._inside(name) for name in self._listing["folders"]]
        differing = self._compare()
        if differing and not self._replaces:
            cause = f"its copy would replace {some(map(str, differing))}, so nothing was fetched from it"
            raise DeployError(cause, "already_exists", "Choose another folder with --out, or pass --force.")
        self._replaceable = set(differing)
        try:
            for folder in folders:
                folder.mkdir(parents=True, exist_ok=True)
            for name, pieces in itertools.groupby(self._pieces(), key=lambda piece: piece.name):
                try:
                    with self._has_draft:
                        if self._is_abandoned:
                            return
                        self._save(self._wanted[name], pieces)
                except _Unfit as unfit:
                    self._problems[name] = str(unfit)
        except OSError as error:
            cause = f"cannot write {error.filename or self._folder}: {error.strerror}"
            raise DeployError(cause, "file_error", "Check the path, its permissions and the free space.") from None
        if self._problems:
            listed = some(f"{name} ({problem})" for name, problem in self._problems.items())
            fix = "Check them there, and try again."
            raise DeployError(f"not every file was copied: {listed}", "device_file_error", fix)

    def abandon(self) -> None:
        """From another thread, after Ctrl-C. It returns once no part of a file is left, and no other can be begun."""
        self._is_abandoned = True
        self._connection.close()
        if self._has_draft.acquire(timeout=_TIDYING_SECONDS):
            self._has_draft.release()

    def _inside(self, name: str) -> Path:
        path = self._folder / name
        if not Path(os.path.realpath(path)).is_relative_to(self._real_folder):
            cause = f"{path} leads out of {self._folder}, so nothing was fetched from it"
            raise DeployError(cause, "file_error", "Remove the link on that path, or choose another folder.")
        return path

    def _compare(self) -> list[Path]:
        """Returns the files here that differ from the device's. Those that are the same are not wanted again."""
        here = {name: path for name in self._wanted if os.path.lexists(path := self._inside(name))}
        readable = {name: path for name, path in here.items() if path.is_file() and os.access(path, os.R_OK)}
        alike = {name: size for name, path in readable.items() if (size := path.stat().st_size) == self._size(name)}
        for name, digest in self._hashes(alike).items():
            if file_hash(here[name]) == digest:
                self.saved.append(here.pop(name))
                del self._wanted[name]
        return list(here.values())

    def _size(self, name: str) -> int:
        return self._wanted[name]["size"]

    def _hashes(self, sizes: dict[str, int]) -> dict[str, str]:
        return self._connection.call(downloads.hashes, base=self._listing["base"], sizes=sizes) if sizes else {}

    def _batches(self) -> Iterator[list[Span]]:
        """Small files travel together, and a large one in parts. A file's later growth is left out."""
        batch: list[Span] = []
        batch_size = 0
        for name, file in self._wanted.items():
            for offset in range(0, max(file["size"], 1), BATCH_BYTES):
                if name in self._problems:
                    break
                size = min(BATCH_BYTES, file["size"] - offset)
                if batch_size + size > BATCH_BYTES or len(batch) == BATCH_FILES:
                    yield batch
                    batch, batch_size = [], 0
                batch.append({"name": name, "offset": offset, "size": size})
                batch_size += size
        if batch:
            yield batch

    def _pieces(self) -> Iterator[_Piece]:
        total = sum(map(self._size, self._wanted))
        done = 0
        for spans in self._batches():
            reply = self._connection.call(downloads.read, base=self._listing["base"], spans=spans)
            done += sum(span["size"] for span in spans)
            self._events.transferred(f"files from {self._connection.device}", done, total)
            start = 0
            for span, note in zip(spans, reply["notes"], strict=True):
                end = start + note["size"]
                yield _Piece(span["name"], reply["content"][start:end], note["modified"], note["problem"])
                start = end

    def _save(self, file: FoundFile, pieces: Iterator[_Piece]) -> None:
        path = self._folder / file["name"]
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".fetching-{os.urandom(4).hex()}")
        mode = (file["mode"] & 0o777) | _OWNER_READS_AND_WRITES  # a private file stays private
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as opened:
                self._write(file, pieces, opened)
            # Where the file system ignores case, two of the device's names can mean one file.
            if os.path.lexists(path) and path not in self._replaceable:
                raise _Unfit(f"{path} has appeared here meanwhile")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self.saved.append(path)

    def _write(self, file: FoundFile, pieces: Iterator[_Piece], draft: BinaryIO) -> None:
        digest = hashlib.sha256()
        was_touched = False
        for piece in pieces:
            if piece.problem:
                raise _Unfit(piece.problem)
            draft.write(piece.content)
            digest.update(piece.content)
            was_touched |= piece.modified != file["modified"]
        # A log that has only grown is still a good copy. A checkpoint that was written again is not.
        if was_touched and self._hashes({file["name"]: file["size"]}).get(file["name"]) != digest.hexdigest():
            raise _Unfit("it changed while it was being copied")


def download_from_each(devices: Iterable[str], prepare: Callable[[str], Download]) -> Fetched:
    """All at once. `prepare` gives a device's download."""
    started: dict[str, Download] = {}

    def download(device: str) -> None:
        started[device] = prepare(device)
        started[device].perform()

    names = list(devices)
    try:
        _, errors = attempt(names, download)
    except BaseException:
        attempt(list(started.values()), Download.abandon)
        raise
    return Fetched({name: sorted(started[name].saved) if name in started else [] for name in names}, errors)
