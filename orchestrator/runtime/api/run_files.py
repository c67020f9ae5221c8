"""A run's folder on the API server's device. What is written there outlasts this process and a power cut.

The agent reads the folder without us, so `agent/stored_runs.py` describes its layout.
"""

import fcntl
import json
import os
import shutil
import time
from pathlib import Path

from orchestrator.protocol.filenames import RUNS_FOLDER

FORMAT = 1
STAGED_FOLDER = "staged"
STATE_FILE = ".state.json"
LOG_FILE = ".events.jsonl"
WRITER_LOCK = ".writer"
REPLACED_SECONDS = 5  # how long a replaced file stays, so that a follower who was just told of it can still open it


class RunFiles:
    def __init__(self, name: str, number: int) -> None:
        """Takes over the files that the agent staged."""
        self._folder = Path(STAGED_FOLDER, name)
        self.inputs = sorted(x.relative_to(self._folder).as_posix() for x in self._folder.rglob("*") if x.is_file())
        self._retired: dict[str, float] = {}  # the replaced files that are still there, each with since when
        self._writer = (self._folder / WRITER_LOCK).open("w")
        fcntl.flock(self._writer, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.store(STATE_FILE, json.dumps({"format": FORMAT, "number": number}).encode())

    def publish(self) -> None:
        """The run appears with its lock, its state and its first event, or not at all."""
        _make_folder(Path(RUNS_FOLDER))
        self._folder = self._folder.rename(Path(RUNS_FOLDER, self._folder.name))
        _sync(self._folder.parent)

    def store(self, name: str, content: bytes | bytearray) -> None:
        path = self._folder / name
        draft = self._folder / ".draft"
        self._retired.pop(name, None)
        _make_folder(path.parent)
        try:
            draft.write_bytes(content)
            _sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)  # on a full disk, this makes room to save the run's end
        _sync(path.parent)

    def append(self, name: str, content: bytes | bytearray, *, is_durable: bool) -> None:
        path = self._folder / name
        is_new = not path.exists()
        size = 0 if is_new else path.stat().st_size
        _make_folder(path.parent)
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError:
            os.truncate(path, size)  # or what is added next would go on from half a line
            raise
        if is_durable:
            _sync(path)
        if is_new:
            _sync(path.parent)

    def withdraw(self, folder: str) -> None:
        path = self._folder / folder
        if path.is_dir():
            shutil.rmtree(path)
            _sync(path.parent)

    def retire(self, name: str) -> None:
        self._retired[name] = time.monotonic()

    def remove_retired(self, older_than: float = REPLACED_SECONDS) -> None:
        for name, since in list(self._retired.items()):
            if time.monotonic() - since < older_than:
                return
            (self._folder / name).unlink(missing_ok=True)
            del self._retired[name]

    def close(self) -> None:
        self._writer.close()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir()
        _sync(folder.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
