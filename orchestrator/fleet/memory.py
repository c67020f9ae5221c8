"""What `up` notes beside the spec until `down`: the target, its overlay, and the hosts that it touched.

The devices hold the truth about what runs. This only spares repeating options, and finds hosts that left the spec.
"""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from orchestrator.errors import DeployError
from orchestrator.fleet.targets import Host
from orchestrator.storage import json_bytes, write_private

FORMAT = 1


@dataclass(frozen=True)
class Remembered:
    overlay: str | None = None
    hosts: list[Host] = field(default_factory=list)
    addresses: dict[str, str] = field(default_factory=dict)


class Memory:
    def __init__(self, spec: Path, cluster: str) -> None:
        self._folder = spec.parent / ".deploy" / cluster
        self.keys = self._folder / "keys"

    def targets(self) -> dict[str, Remembered]:
        return {path.stem: _read(path) for path in sorted(self._folder.glob("up/*.json"))}

    def remember(self, target: str, remembered: Remembered) -> None:
        write_private(self._folder.parent / ".gitignore", b"*\n")
        write_private(self._folder / "up" / f"{target}.json", json_bytes({"format": FORMAT} | asdict(remembered)))

    def forget(self, target: str) -> None:
        (self._folder / "up" / f"{target}.json").unlink(missing_ok=True)


def _read(path: Path) -> Remembered:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise DeployError(f"{path} was written by a newer deploy. Upgrade deploy.")
        return Remembered(record["overlay"], [Host(**host) for host in record["hosts"]], record["addresses"])
    except (ValueError, KeyError, TypeError):
        raise DeployError(f"{path} is damaged. Delete it, and pass --on and --devices yourself.") from None
