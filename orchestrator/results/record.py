"""A run's folder: its record, the files it was made from, and the weights."""

import json
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import DeployError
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
        record = json.loads((folder / RECORD_FILE).read_bytes())
        if record["format"] > FORMAT:
            raise DeployError(f"{folder} was written by a newer deploy. Upgrade deploy.")
        return cls(folder, record)


class RunFolder:
    """Filled in as a run goes on, so that finished phases survive the loss of any device."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._weights: set[str] = set()

    def store(self, name: str, content: Iterable[bytes]) -> None:
        path = self._folder / name
        if not path.resolve().is_relative_to(self._folder.resolve()):
            raise DeployError(f"the API server offered '{name}', which is outside the run's folder. Check its device.")
        write_whole(path, content)
        if path.suffix == ".safetensors":
            self._weights.add(name)

    def append(self, name: str, lines: list[str]) -> None:
        (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (self._folder / name).open("a", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in lines)

    def finish(self, record: dict[str, Any]) -> RunResult:
        record = {"format": FORMAT, **record, "weights": sorted(self._weights)}
        write_whole(self._folder / RECORD_FILE, [json_bytes(record)])
        return RunResult(self._folder, record)
