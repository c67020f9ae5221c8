"""Verify host keys against known_hosts, line by line. The user's files are only ever read."""

import base64
import binascii
import fcntl
import fnmatch
import hashlib
import hmac
from dataclasses import dataclass
from pathlib import Path

from orchestrator import locations
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.config import Login


@dataclass(frozen=True)
class Entry:
    marker: str
    patterns: str
    kind: str
    key: bytes
    file: Path
    line: int

    def matches(self, name: str) -> bool:
        if self.patterns.startswith("|1|"):
            salt, _, digest = self.patterns[3:].partition("|")
            return hmac.digest(_decode(salt), name.encode(), "sha1") == _decode(digest)
        # The brackets of [host]:port are literal.
        patterns = self.patterns.lower().replace("[", "[[]").split(",")
        hits = [pattern for pattern in patterns if fnmatch.fnmatchcase(name, pattern.removeprefix("!"))]
        return bool(hits) and not any(hit.startswith("!") for hit in hits)


def parse(text: str, file: Path) -> list[Entry]:
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.split()
        marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
        if len(fields) >= 3 and not fields[0].startswith("#") and (key := _decode(fields[2])):
            entries.append(Entry(marker, fields[0], fields[1], key, file, number))
    return entries


def _decode(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        return b""


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


class HostKeys:
    def __init__(self, accept_new: bool) -> None:
        self._accept_new = accept_new
        self._own_file = locations.home("known_hosts")
        self._files: dict[Path, list[Entry]] = {}

    def recorded(self, login: Login) -> list[Entry]:
        name = login.key_name.lower()
        return [
            entry for file in (*login.known_hosts, self._own_file) for entry in self._read(file) if entry.matches(name)
        ]

    def verify(self, login: Login, recorded: list[Entry], kind: str, key: bytes) -> None:
        offered = f"{kind} {fingerprint(key)}"
        if revoked := next((entry for entry in recorded if entry.marker == "@revoked" and entry.key == key), None):
            raise Unreachable(f"its host key {offered} is revoked in {revoked.file}:{revoked.line}. Give it a new one.")
        known = [entry for entry in recorded if not entry.marker]
        if any(entry.key == key for entry in known):
            return
        if known:
            old = next((entry for entry in known if entry.kind == kind), known[0])
            raise Unreachable(
                f"its host key has changed, so nothing was sent.\n"
                f"    recorded: {old.kind} {fingerprint(old.key)} ({old.file}:{old.line})\n"
                f"    offered:  {offered}\n"
                f"  If the device was reinstalled, forget the old key: ssh-keygen -R '{login.key_name}' -f '{old.file}'"
            )
        if not (self._accept_new or login.accepts_new_keys):
            raise Unreachable(
                f"its host key is not known: {offered}\n"
                f"  Check it by logging in once with `{login.command}`, or pass --accept-new-host-keys."
            )
        self._record(f"{login.key_name} {kind} {base64.b64encode(key).decode()}\n")

    def _read(self, file: Path) -> list[Entry]:
        if file not in self._files:
            self._files[file] = parse(file.read_text(errors="replace"), file) if file.is_file() else []
        return self._files[file]

    def _record(self, line: str) -> None:
        self._own_file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self._own_file.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if line not in file:
                file.write(line)
        self._files.pop(self._own_file, None)
