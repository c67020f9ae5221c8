"""A run's folder is filled in as the run goes on, so that finished phases survive the loss of any device.

Several followers may fill in one folder. Each change is made under a lock, and none once the run is collected.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from orchestrator.compiler.files import File
from orchestrator.errors import DeployError
from orchestrator.protocol.filenames import PREDICTIONS_FOLDER, checkpoint_file, weights_file
from orchestrator.protocol.tensor_files import weights_in
from orchestrator.results.checkpoints import checkpoints_of
from orchestrator.results.record import FORMAT, RECORD_FILE, RunResult
from orchestrator.results.tensorboard import write_summaries
from orchestrator.storage import draft_of, file_hash, json_bytes, sync, write_whole

LOCK_SECONDS = 600
_RESULTS = ("checkpoints/", "weights/", f"{PREDICTIONS_FOLDER}/")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._cached: tuple[tuple[int, ...], dict[str, Any]] = (), {}

    def record(self) -> dict[str, Any]:
        """Empty if there is none yet."""
        try:
            status = (self.path / RECORD_FILE).stat()
        except FileNotFoundError:
            return {}
        if (version := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._cached[0]:
            self._cached = version, RunResult.load(self.path).record
        return self._cached[1]

    def is_collected(self) -> bool:
        """Whether it has all that the device had. Release 0.1.0 did not say, but an ok run always has."""
        record = self.record()
        return bool(record.get("collected") or record.get("ok"))

    def wants(self, name: str) -> bool:
        """A repeated phase writes its results again. What the run was made from never changes."""
        path = self._inside(name)
        if self.is_collected():
            return False
        if not name.startswith(_RESULTS):
            return not path.exists()
        kind, phase, *part = name.split("/")
        if kind == PREDICTIONS_FOLDER and part:  # the parts are removed once they are in their phase's table
            return (self.path / kind / phase).is_dir() or not (self.path / kind / f"{phase}.csv").exists()
        return True

    def hash_of(self, name: str) -> str | None:
        try:
            return file_hash(self._inside(name))
        except FileNotFoundError:
            return None

    def store(self, name: str, content: Iterable[bytes]) -> None:
        """The content arrives outside the lock, so that a slow follower holds up no other."""
        path = self._inside(name)
        with draft_of(self.path / path.name, content, is_durable=True) as draft, self._lock():
            if self.wants(name):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)
                sync(path.parent)

    def remove(self, name: str) -> None:
        self._inside(name).unlink(missing_ok=True)

    def checkpoints(self) -> list[str]:
        return [path.relative_to(self.path).as_posix() for path in self.path.glob("checkpoints/*/*/*.safetensors")]

    def append(self, name: str, lines: list[str]) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    def note(self, record: dict[str, Any]) -> None:
        """The record so far, so that the run can be resumed even if this process is killed."""
        from orchestrator.results.predictions import write_predictions  # NumPy is slow to import

        with self._lock():
            if self.is_collected():
                return
            write_predictions(self.path, _complete(record))
            if not self._is_ahead_of(record):
                outcome = {"ok": False, "error": "it was not followed to its end.", "interrupted": False, "notices": []}
                self._write(outcome | record | {"collected": False, "weights": []})

    def finish(self, record: dict[str, Any]) -> RunResult:
        """If another follower has collected the run, this gives what that one wrote."""
        with self._lock():
            stored = self.record()
            was_interrupted = record["interrupted"] or stored.get("interrupted", False)
            if self.is_collected():
                if not stored["ok"] and was_interrupted != stored["interrupted"]:
                    self._write(stored | {"interrupted": True})
            elif record["collected"] or not self._is_ahead_of(record):
                stored = self._write_results(record | {"interrupted": was_interrupted})
            else:
                stored = stored | record
        # Only the follower that got the Ctrl-C exits as interrupted.
        return RunResult(self.path, stored | {"interrupted": record["interrupted"] and not stored["ok"]})

    def confirm(self) -> RunResult:
        """It already has all that the device had, so it stays as its follower finished it."""
        with self._lock():
            return RunResult(self.path, self._write(self.record() | {"collected": True}))

    def _write_results(self, record: dict[str, Any]) -> dict[str, Any]:
        latest: dict[str, Path] = {}
        for phase in _complete(record):
            latest |= {path.parent.name: path for path in self.path.glob(checkpoint_file(phase, "*"))}
        for owner, path in latest.items():
            write_whole(self.path / weights_file(owner), File.of(path).chunks(), is_durable=True)
        unfinished = self._write_unfinished_weights(record)
        write_summaries(self.path / "tensorboard", record)
        # The device may delete its copy as soon as the record says that this one is whole.
        for path in (*self.path.glob(f"{PREDICTIONS_FOLDER}/*.csv"), *self.path.glob("**/"), self.path.parent):
            sync(path)
        written = self._write(record | {"weights": sorted(map(weights_file, latest.keys() | unfinished))})
        for path in latest.values() if record["ok"] else ():  # nothing is left to resume
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)
        return written

    def _write_unfinished_weights(self, record: dict[str, Any]) -> set[str]:
        """A phase that failed leaves the weights of its latest checkpoints. Returns whose they are."""
        owners = set()
        for phase in self.path.glob("checkpoints/*/"):
            for owner, paths in checkpoints_of(self.path, phase.name).items():
                if phase.name in _complete(record):
                    for path in (each for each in paths if not each.stem.isdecimal()):
                        path.unlink()  # nobody asked for it, and it is of no more use
                elif paths:
                    weights = weights_in(paths[0].read_bytes())
                    write_whole(self.path / weights_file(owner), [weights], is_durable=True)
                    owners.add(owner)
        return owners

    def _is_ahead_of(self, record: dict[str, Any]) -> bool:
        stored = self.record()
        return bool(stored) and len(_complete(stored)) > len(_complete(record))

    def _write(self, record: dict[str, Any]) -> dict[str, Any]:
        record = {"format": FORMAT, **record}
        write_whole(self.path / RECORD_FILE, [json_bytes(record)], is_durable=True)
        return record

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor, deadline = os.open(self.path, os.O_RDONLY), time.monotonic() + LOCK_SECONDS
        try:
            while not _try_lock(descriptor):
                if time.monotonic() > deadline:
                    raise DeployError(
                        f"another deploy command has been writing {self.path} for {LOCK_SECONDS} s. Let it go on or "
                        "end it, then run `deploy run --attach`.",
                        "locked",
                    )
                time.sleep(0.005)
            yield
        finally:
            os.close(descriptor)

    def _inside(self, name: str) -> Path:
        if not (self.path / name).resolve().is_relative_to(self.path.resolve()):
            raise DeployError(
                f"the API server offered '{name}', which is outside the run's folder. Check its device.",
                "not_collected",
            )
        return self.path / name


def _complete(record: dict[str, Any]) -> list[str]:
    return [phase["name"] for phase in record["phases"] if phase["complete"]]


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some network file systems cannot lock a folder, and one follower needs no lock
    return True
