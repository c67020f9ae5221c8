"""A run's folder is filled in as the run goes on, so that finished phases survive the loss of any device."""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from orchestrator.errors import DeployError
from orchestrator.formats.filenames import checkpoint_file, weights_file
from orchestrator.results.record import FORMAT, RECORD_FILE, RunResult
from orchestrator.results.tensorboard import write_summaries
from orchestrator.storage import json_bytes, write_whole


class RunFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def store(self, name: str, content: Iterable[bytes]) -> None:
        write_whole(self._inside(name), content, is_durable=name.startswith("checkpoints/"))

    def remove(self, name: str) -> None:
        self._inside(name).unlink(missing_ok=True)

    def append(self, name: str, lines: list[str]) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    def note(self, record: dict[str, Any]) -> None:
        """The record so far, so that the run can be resumed even if this process is killed."""
        from orchestrator.results.predictions import write_predictions  # NumPy is slow to import

        write_predictions(self._folder, [phase["name"] for phase in record["phases"] if phase["complete"]])
        outcome = {"ok": False, "error": "it was not followed to its end.", "interrupted": False, "notices": []}
        self._write(outcome | record | {"weights": []})

    def finish(self, record: dict[str, Any]) -> RunResult:
        latest: dict[str, Path] = {}
        for phase in (each for each in record["phases"] if each["complete"]):
            latest |= {path.parent.name: path for path in self._folder.glob(checkpoint_file(phase["name"], "*"))}
        for owner, path in latest.items():
            (self._folder / weights_file(owner)).parent.mkdir(exist_ok=True)
            shutil.copyfile(path, self._folder / weights_file(owner))
        result = RunResult(self._folder, self._write(record | {"weights": sorted(map(weights_file, latest))}))
        for path in latest.values() if result.ok else ():  # nothing is left to resume
            path.unlink()
            with contextlib.suppress(OSError):
                os.removedirs(path.parent)
        write_summaries(self._folder / "tensorboard", record)
        return result

    def _write(self, record: dict[str, Any]) -> dict[str, Any]:
        record = {"format": FORMAT, **record}
        write_whole(self._folder / RECORD_FILE, [json_bytes(record)])
        return record

    def _inside(self, name: str) -> Path:
        if not (self._folder / name).resolve().is_relative_to(self._folder.resolve()):
            raise DeployError(f"the API server offered '{name}', which is outside the run's folder. Check its device.")
        return self._folder / name
