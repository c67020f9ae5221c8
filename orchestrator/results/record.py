"""A run's folder: its record, the files it was made from, and the weights."""

import json
import secrets
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import DeployError
from orchestrator.storage import json_bytes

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
        record = json.loads((folder / RECORD_FILE).read_bytes())
        if record["format"] > FORMAT:
            raise DeployError(f"{folder} was written by a newer deploy. Upgrade deploy.")
        return cls(folder, record)


def save_run(
    folder: Path, result: dict[str, Any], files: list[str], read: Callable[[str], Iterable[bytes]]
) -> RunResult:
    """The record is written last, so a folder that has one is whole."""
    for name in files:
        path = folder / name
        if not path.resolve().is_relative_to(folder.resolve()):
            raise DeployError(f"the API server offered '{name}', which is outside the run's folder. Check its device.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(read(name))
    record = {"format": FORMAT, **result, "weights": [name for name in files if name.endswith(".safetensors")]}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / RECORD_FILE).write_bytes(json_bytes(record))
    return RunResult(folder, record)
