"""A run's folder is filled in as the run goes on, so that finished phases survive the loss of any device.

Several followers may fill in one folder. Each change is made under a lock, and none once the run is collected.
"""

import contextlib
import fcntl
import json
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from orchestrator.errors import DeployError
from orchestrator.protocol.filenames import PREDICTIONS_FOLDER, checkpoint_file, history_file, weights_file
from orchestrator.protocol.record import RunRecord
from orchestrator.protocol.tensor_files import weights_in
from orchestrator.results.checkpoints import checkpoints_of
from orchestrator.results.personal import write_weights
from orchestrator.results.record import RECORD_FILE, RunResult
from orchestrator.results.tensorboard import write_summaries
from orchestrator.storage import draft_of, file_hash, json_bytes, sync, write_whole

LOCK_SECONDS = 600
_UNFOLLOWED = "it was not followed to its end."
_WITHDRAWALS_FILE = ".withdrawals.json"
_RESULTS = ("checkpoints/", "weights/", f"{PREDICTIONS_FOLDER}/")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._version: tuple[int, ...] = ()  # of the record's file, when it was last read
        self._result: RunResult | None = None

    def result(self) -> RunResult | None:
        """None if it has no record yet."""
        try:
            status = (self.path / RECORD_FILE).stat()
        except FileNotFoundError:
            return None
        version = status.st_ino, status.st_size, status.st_mtime_ns
        if version != self._version:
            self._result = RunResult.load(self.path)
            self._version = version
        return self._result

    def is_collected(self) -> bool:
        result = self.result()
        return result is not None and result.is_collected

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

    def size_of(self, name: str) -> int:
        try:
            return self._inside(name).stat().st_size
        except FileNotFoundError:
            return 0

    def store(self, name: str, content: Iterable[bytes], as_of: int = 0) -> None:
        """`as_of` is the number of the latest event that the caller has heard.

        The content arrives outside the lock, so that a slow follower holds up no other.
        """
        path = self._inside(name)
        with draft_of(self.path / path.name, content, is_durable=True) as draft, self._lock():
            later = [folder for folder, number in self._withdrawals().items() if number > as_of]
            if self.wants(name) and not any(Path(name).is_relative_to(folder) for folder in later):
                path.parent.mkdir(parents=True, exist_ok=True)
                draft.replace(path)
                sync(path.parent)

    def extend(self, name: str, offset: int, content: bytes) -> None:
        """`content` belongs at `offset`. Another follower may have added some of it already."""
        path = self._inside(name)
        with self._lock():
            size = self.size_of(name)
            if self.is_collected() or not offset <= size < offset + len(content):
                return
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                file.write(content[size - offset :])
            sync(path)

    def withdraw(self, folder: str, number: int) -> None:
        """Only the first follower to hear of the event `number` acts, or a late one would remove the newer files."""
        path = self._inside(folder)
        with self._lock():
            done = self._withdrawals()
            if self.is_collected() or done.get(folder, 0) >= number:
                return
            if path.is_dir():
                shutil.rmtree(path)
            write_whole(self.path / _WITHDRAWALS_FILE, [json_bytes(done | {folder: number})], is_durable=True)

    def remove(self, name: str) -> None:
        self._inside(name).unlink(missing_ok=True)

    def checkpoints(self) -> list[str]:
        return [path.relative_to(self.path).as_posix() for path in self.path.glob("checkpoints/*/*/*.safetensors")]

    def append(self, name: str, lines: list[str]) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    def note(self, record: RunRecord) -> None:
        """The record so far, so that the run can be resumed even if this process is killed."""
        with self._lock():
            if self.is_collected():
                return
            self._write_predictions(record)
            if not self._is_ahead_of(record):
                # An ok record counts as collected, which this one is not until `finish`.
                self._write(RunResult.of(self.path, replace(record, ok=False, error=record.error or _UNFOLLOWED)))

    def finish(self, record: RunRecord) -> RunResult:
        """If another follower has collected the run, this gives what that one wrote."""
        with self._lock():
            stored = self.result()
            if stored and stored.is_collected:
                return stored
            if stored and not record.collected and self._is_ahead_of(record):
                return RunResult.of(self.path, record)
            return self._write_results(record)

    def confirm(self) -> RunResult:
        """It already has all that the device had, so it stays as its follower finished it."""
        with self._lock():
            return self._write(RunResult(self.path, RunResult.load(self.path).record | {"collected": True}))

    def _write_results(self, record: RunRecord) -> RunResult:
        self._write_predictions(record)
        final: dict[str, Path] = {}  # each team's weights at the end of its last complete phase
        for phase in record.complete_phases():
            final |= {path.parent.name: path for path in self.path.glob(checkpoint_file(phase, "*"))}
            self._remove_resume_files(phase)
        for team, path in final.items():
            write_weights(self.path, team, path.read_bytes())
        unfinished = self._write_unfinished_weights(record)
        write_summaries(self.path / "tensorboard", record)
        # The device may delete its copy as soon as the record says that this one is whole.
        for path in (*self.path.glob(f"{PREDICTIONS_FOLDER}/*.csv"), *self.path.glob("**/"), self.path.parent):
            sync(path)
        weights = sorted(map(weights_file, final.keys() | unfinished))
        result = self._write(RunResult.of(self.path, replace(record, weights=weights)))
        if record.collected:
            (self.path / _WITHDRAWALS_FILE).unlink(missing_ok=True)
        if record.ok:  # nothing is left to resume
            for path in final.values():
                path.unlink()
                with contextlib.suppress(OSError):
                    os.removedirs(path.parent)
        return result

    def _write_predictions(self, record: RunRecord) -> None:
        if (self.path / PREDICTIONS_FOLDER).is_dir():
            from orchestrator.results.predictions import write_predictions  # NumPy is slow to import

            write_predictions(self.path, record.complete_phases())

    def _remove_resume_files(self, phase: str) -> None:
        """A complete phase keeps only the checkpoints that were asked for, and the history only beside those."""
        for team, paths in checkpoints_of(self.path, phase).items():
            automatic = [path for path in paths if not path.stem.isdecimal()]
            for path in automatic:
                path.unlink()
            if len(automatic) == len(paths):
                (self.path / history_file(phase, team)).unlink(missing_ok=True)

    def _write_unfinished_weights(self, record: RunRecord) -> set[str]:
        """A phase that failed leaves the weights of its latest checkpoints. Returns whose they are."""
        teams = set()
        phases = {folder.name for folder in self.path.glob("checkpoints/*/")}
        for phase in phases - set(record.complete_phases()):
            for team, paths in checkpoints_of(self.path, phase).items():
                if paths:
                    write_weights(self.path, team, weights_in(paths[0].read_bytes()))
                    teams.add(team)
        return teams

    def _withdrawals(self) -> dict[str, int]:
        """The number of the latest event that withdrew each folder."""
        try:
            return dict(json.loads((self.path / _WITHDRAWALS_FILE).read_bytes()))
        except FileNotFoundError:
            return {}

    def _is_ahead_of(self, record: RunRecord) -> bool:
        stored = self.result()
        return stored is not None and len(stored.typed.complete_phases()) > len(record.complete_phases())

    def _write(self, result: RunResult) -> RunResult:
        write_whole(self.path / RECORD_FILE, [json_bytes(result.record)], is_durable=True)
        return result

    @contextlib.contextmanager
    def _lock(self) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(self.path, os.O_RDONLY)
        deadline = time.monotonic() + LOCK_SECONDS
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


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some network file systems cannot lock a folder, and one follower needs no lock
    return True
