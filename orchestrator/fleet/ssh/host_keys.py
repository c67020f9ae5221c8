"""Verify host keys against known_hosts, line by line. The user's files are only ever read."""

import base64
import binascii
import fcntl
import fnmatch
import hashlib
import hmac
import os
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator import locations
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.certificates import inspect_certificate
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.user_interface import UserInterface

AUTHORITY = "@cert-authority"
REVOKED = "@revoked"
_ANY_PORT = "any port"  # a marker of our own, for a line that names the host without its port
_GATHERING_SECONDS = 0.5


@dataclass(frozen=True)
class Entry:
    """A line of known_hosts."""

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


def _has_plain_key(entries: list[Entry]) -> bool:
    return any(not entry.marker for entry in entries)


def _decode(text: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except (binascii.Error, ValueError):
        return b""


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


class UnknownKey(Unreachable):
    def __init__(self, login: Login, kind: str, key: bytes, remark: str) -> None:
        self.line = f"{login.key_name} {kind} {base64.b64encode(key).decode()}\n"
        self.shown = f"{login.key_name}  {kind} {fingerprint(key)}{remark}"
        self.may_ask = login.may_ask and login.strictness == "ask"
        super().__init__(
            f"its host key is not known: {kind} {fingerprint(key)}{remark}\n",
            "host_key_unknown",
            f"Check it by logging in once with `{login.by_hand}`, or pass --accept-new-host-keys.",
        )


class HostKeys:
    def __init__(self, accept_new: bool, events: UserInterface) -> None:
        self._accept_new = accept_new
        self._events = events
        self._own_file = locations.home("known_hosts")
        self._files: dict[tuple[Path, int, int], list[Entry]] = {}
        self._asking = threading.Lock()
        self._filing = threading.Lock()
        self._unknown: dict[str, UnknownKey] = {}
        self._answers: dict[str, bool] = {}

    def recorded(self, login: Login) -> list[Entry]:
        entries = [entry for file in login.known_hosts for entry in self._read(file)]
        name = login.key_name.lower()
        found = [entry for entry in entries if entry.matches(name)]
        if not _has_plain_key(found):  # the keys that deploy accepted count only where the user's files have none
            found += [entry for entry in self._read(self._own_file) if entry.matches(name)]
        if not _has_plain_key(found) and not login.key_alias and login.port != 22:
            # As in OpenSSH, a line without the port can vouch for a key, but not speak against one.
            plain = (entry for entry in entries if entry.matches(login.host.lower()))
            found += [replace(entry, marker=entry.marker or _ANY_PORT) for entry in plain]
        return found

    def verify(self, login: Login, recorded: list[Entry], kind: str, key: bytes, certificate: bytes | None) -> None:
        offered = f"{kind} {fingerprint(key)}"
        remark = ""
        signer, flaw = inspect_certificate(certificate, login.key_alias or login.host) if certificate else (b"", None)
        revoked = next((entry for entry in recorded if entry.marker == REVOKED and entry.key in (key, signer)), None)
        if revoked:
            cause = f"its host key {offered} is revoked in {revoked.file}:{revoked.line}"
            raise Unreachable(cause, "host_key_revoked", "Give it a new one.")
        if any(entry.marker == AUTHORITY and entry.key == signer for entry in recorded):
            if not flaw:
                return
            remark = f", and its certificate {flaw}"
        if any(entry.key == key and entry.marker in ("", _ANY_PORT) for entry in recorded):
            return
        if known := [entry for entry in recorded if not entry.marker]:
            old = next((entry for entry in known if entry.kind == kind), known[0])
            raise Unreachable(
                f"its host key has changed, so nothing was sent.\n"
                f"    recorded: {old.kind} {fingerprint(old.key)} ({old.file}:{old.line})\n"
                f"    offered:  {offered}",
                "host_key_changed",
                f"If the device was reinstalled, forget the old key: ssh-keygen -R '{login.key_name}' -f '{old.file}'",
            )
        unknown = UnknownKey(login, kind, key, remark)
        config_accepts = login.strictness in ("accept-new", "false")
        if not (self._accept_new or config_accepts):
            raise unknown
        config_forgets = config_accepts and login.known_hosts[0] == Path(os.devnull)
        if not config_forgets:
            self._record(unknown.line)

    def ask_about(self, unknown: UnknownKey) -> bool:
        """Whether the user trusts it. One question covers all the keys that turn up together."""
        if not (unknown.may_ask and self._events.can_ask()):
            return False
        self._unknown[unknown.line] = unknown
        with self._asking:
            batch: dict[str, UnknownKey] = {}
            # Other logins may be about to find unknown keys too, so this waits until no more turn up.
            while unknown.line not in self._answers and len(batch) < len(self._unknown):
                batch = self._unknown.copy()
                time.sleep(_GATHERING_SECONDS)
            if asked := [each for line, each in batch.items() if line not in self._answers]:
                listing = "".join(sorted(f"  {each.shown}\n" for each in asked))
                question = f"These host keys are not known:\n{listing}Trust and record them? (yes/no) "
                is_yes = (self._events.ask(question, is_secret=False) or "").strip().lower() in ("y", "yes")
                for each in asked:
                    self._answers[each.line] = is_yes
                    if is_yes:
                        self._record(each.line)
            return self._answers[unknown.line]

    def _read(self, file: Path) -> list[Entry]:
        if not file.is_file():
            return []
        with self._filing:
            if (version := (file, file.stat().st_mtime_ns, file.stat().st_size)) not in self._files:
                self._files[version] = parse(file.read_text(errors="replace"), file)
            return self._files[version]

    def _record(self, line: str) -> None:
        self._own_file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with self._own_file.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if line not in file:
                file.write(line)
