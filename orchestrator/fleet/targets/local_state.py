"""What `up` notes beside the spec until `down`: the target, its overlay, and the hosts that it touched.

The devices hold the truth about what runs. This only spares repeating options, and finds hosts that left the spec.
A second record outlasts `down`, and has the places that still hold the cluster's files.
Paths are stored relative to the spec, so that the project's folder can move.
"""

import contextlib
import json
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from orchestrator.agent.locks import NamedLock
from orchestrator.errors import DeployError
from orchestrator.fleet.locking import Claim
from orchestrator.fleet.targets.target import DeviceHost
from orchestrator.storage import json_bytes, write_private
from orchestrator.stored_formats import require_known_format

FORMAT = 2


@dataclass(frozen=True)
class LastUp:
    """How the cluster was brought up on one target."""

    overlay: Path | None = None
    hosts: list[DeviceHost] = field(default_factory=list)
    addresses: dict[str, str] = field(default_factory=dict)
    without: tuple[str, ...] = ()


class _StoredHost(TypedDict):
    device: str
    ssh: str | None
    ssh_config: str | None
    python: str | None
    home: str | None
    ssh_options: list[str]


_HostOfFormat1 = tuple[str, str | None, str | None]  # device, SSH destination and ssh_config


class _StoredUp(TypedDict):
    format: int
    spec: str
    overlay: str | None
    hosts: list[_StoredHost | _HostOfFormat1]
    addresses: dict[str, str]
    without: list[str]


class LocalState:
    """One cluster's folder under .deploy."""

    def __init__(self, spec: Path, cluster: str) -> None:
        self._spec = spec.name
        self._project = spec.parent.resolve()
        self._folder = self._project / ".deploy" / cluster
        self.keys = self._folder / "keys"

    @contextlib.contextmanager
    def lock(self, claim: Claim, name: str = "lock") -> Iterator[None]:
        """Held while the cluster is brought up from this folder, since keys and containers come before any device.

        A sweep holds one of another `name`.
        """
        self._hide_from_git()
        lock = NamedLock(str(self._folder / name))
        claim.take("this folder", lambda seconds: lock.take(claim.holder, seconds, time.sleep))
        try:
            yield
        finally:
            lock.release()

    def salt(self) -> str:
        """Random text that stays in this folder, for hashes that others may see."""
        path = self._folder / "salt"
        if not path.exists():
            self._hide_from_git()
            write_private(path, secrets.token_hex(16).encode())
        return path.read_bytes().hex()

    def targets(self) -> dict[str, LastUp]:
        return self._records("up")

    def leftovers(self) -> dict[str, LastUp]:
        """For each target, the overlay that it last had, and the hosts that were left with files."""
        return self._records("leftovers")

    def _records(self, kind: str) -> dict[str, LastUp]:
        found = {}
        for path in sorted(self._folder.glob(f"{kind}/*.json")):
            record = _read(path)
            hosts = [self._host(stored) for stored in record["hosts"]]
            overlay = self._absolute(record["overlay"])
            found[path.stem] = LastUp(overlay, hosts, record["addresses"], tuple(record["without"]))
        return found

    def earlier_names(self) -> list[str]:
        """Clusters that are still up from this spec file, under a name that it no longer has."""
        others = (path for path in self._folder.parent.glob("*/up/*.json") if path.parents[1] != self._folder)
        return sorted({path.parents[1].name for path in others if _read(path)["spec"] == self._spec})

    def save(self, target: str, last_up: LastUp) -> None:
        self._write(self._folder / "up" / f"{target}.json", last_up)

    def save_leftovers(self, target: str, leftovers: LastUp) -> None:
        self._hide_from_git()
        self._write(self.leftovers_file(target), leftovers)

    def leftovers_file(self, target: str) -> Path:
        return self._folder / "leftovers" / f"{target}.json"

    def _hide_from_git(self) -> None:
        if not (ignore := self._folder.parent / ".gitignore").exists():
            write_private(ignore, b"*\n")

    def _write(self, path: Path, last_up: LastUp) -> None:
        record: _StoredUp = {
            "format": FORMAT,
            "spec": self._spec,
            "overlay": self._relative(last_up.overlay),
            "hosts": [self._stored(host) for host in last_up.hosts],
            "addresses": last_up.addresses,
            "without": list(last_up.without),
        }
        write_private(path, json_bytes(record))

    def remove(self, target: str) -> None:
        (self._folder / "up" / f"{target}.json").unlink(missing_ok=True)

    def _stored(self, host: DeviceHost) -> _StoredHost:
        config = self._relative(host.ssh_config)
        return {
            "device": host.device,
            "ssh": host.ssh,
            "ssh_config": config,
            "python": host.python,
            "home": host.home,
            "ssh_options": list(host.ssh_options),
        }

    def _host(self, stored: _StoredHost | _HostOfFormat1) -> DeviceHost:
        if not isinstance(stored, dict):
            device, ssh, config = stored
            return DeviceHost(device, ssh, self._absolute(config))
        config_path = self._absolute(stored["ssh_config"])
        return DeviceHost(
            stored["device"], stored["ssh"], config_path, stored["python"], stored["home"], tuple(stored["ssh_options"])
        )

    def _relative(self, path: Path | None) -> str | None:
        if path is None:
            return None
        path = path.resolve()
        return str(path.relative_to(self._project) if path.is_relative_to(self._project) else path)

    def _absolute(self, path: str | None) -> Path | None:
        return self._project / path if path else None


def _read(path: Path) -> _StoredUp:
    try:
        record: _StoredUp = json.loads(path.read_bytes())
        require_known_format(path, record["format"], FORMAT)
        return record
    except (ValueError, KeyError, TypeError):
        raise DeployError(
            f"{path} is damaged. Delete it, and pass --on and --devices yourself.", "damaged_file"
        ) from None
