"""A run's folder: its record, the files it was made from, and the weights."""

import contextlib
import json
import os
import secrets
import shutil
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import DeployError
from orchestrator.formats.filenames import checkpoint_file, weights_file
from orchestrator.storage import json_bytes, write_whole

FORMAT = 1
RECORD_FILE = "record.json"


def new_run_name() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"


@dataclass(frozen=True)
class RunResult:
    folder: Path
    record: dict[str, Any]

    @property
    def ok(self) -> bool:
        return bool(self.record["ok"])

    def to_json(self) -> dict[str, Any]:
        return self.record | {"folder": str(self.folder)}

    @classmethod
    def load(cls, folder: Path) -> "RunResult":
        try:
            record = json.loads((folder / RECORD_FILE).read_bytes())
        except ValueError:
            raise DeployError(f"{folder / RECORD_FILE} is damaged. Restore it, or move the folder away.") from None
        if record["format"] > FORMAT:
            raise DeployError(f"{folder} was written by a newer deploy. Upgrade deploy.")
        return cls(folder, record)


class RunFolder:
    """Filled in as a run goes on, so that finished phases survive the loss of any device."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def store(self, name: str, content: Iterable[bytes]) -> None:
        write_whole(self._inside(name), content, is_durable=name.endswith(".safetensors"))

    def remove(self, name: str) -> None:
        self._inside(name).unlink(missing_ok=True)

    def note(self, record: dict[str, Any]) -> None:
        """The record so far, so that the run can be resumed even if this process is killed."""
        outcome = {"ok": False, "error": "it was not followed to its end.", "interrupted": False, "notices": []}
        self._write(outcome | record | {"weights": []})

    def append(self, name: str, lines: list[str]) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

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
        return result

    def _write(self, record: dict[str, Any]) -> dict[str, Any]:
        record = {"format": FORMAT, **record}
        write_whole(self._folder / RECORD_FILE, [json_bytes(record)])
        return record

    def _inside(self, name: str) -> Path:
        if not (self._folder / name).resolve().is_relative_to(self._folder.resolve()):
            raise DeployError(f"the API server offered '{name}', which is outside the run's folder. Check its device.")
        return self._folder / name
