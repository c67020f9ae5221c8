"""A run's folder on the API server's device. What is written there outlasts this process and a power cut.

The agent reads the folder without us, so `agent/stored_runs.py` describes its layout.
"""

import fcntl
import json
import os
import time
from pathlib import Path
from typing import Any

from orchestrator.protocol.filenames import RUNS_FOLDER

FORMAT = 1
STAGED_FOLDER, STATE_FILE, WRITER_LOCK = "staged", ".state.json", ".writer"
REPLACED_SECONDS = 5  # how long a replaced file stays, so that a follower who was just told of it can still open it


class RunFiles:
    def __init__(self, name: str, state: dict[str, Any]) -> None:
        """Takes over the files that the agent staged. The run appears with its lock and its state, or not at all."""
        self._folder = Path(STAGED_FOLDER, name)
        self.inputs = sorted(x.relative_to(self._folder).as_posix() for x in self._folder.rglob("*") if x.is_file())
        self._retired: dict[str, float] = {}  # the replaced files that are still there, each with since when
        self._writer = (self._folder / WRITER_LOCK).open("w")
        fcntl.flock(self._writer, fcntl.LOCK_EX | fcntl.LOCK_NB)
        self.save(state)
        _make_folder(Path(RUNS_FOLDER))
        self._folder = self._folder.rename(Path(RUNS_FOLDER, name))
        _sync(self._folder.parent)

    def save(self, state: dict[str, Any]) -> None:
        self.store(STATE_FILE, json.dumps({"format": FORMAT, **state}).encode())

    def store(self, name: str, content: bytes | bytearray) -> None:
        path, draft = self._folder / name, self._folder / ".draft"
        self._retired.pop(name, None)
        _make_folder(path.parent)
        try:
            draft.write_bytes(content)
            _sync(draft)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)  # on a full disk, this makes room to save the run's end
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
