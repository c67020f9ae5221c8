"""Which host keys are on record, and whether a new one is trusted. The user's files are only ever read."""

import base64
import fnmatch
import hashlib
import hmac
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator import locations
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.user_interface import UserInterface

_GATHERING_SECONDS = 0.5
_ACCEPTING = ("accept-new", "false")  # values of StrictHostKeyChecking


@dataclass(frozen=True)
class Entry:
    """A line of known_hosts."""

    marker: str  # @cert-authority, @revoked or none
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
    except ValueError:
        return b""


def fingerprint(key: bytes) -> str:
    return "SHA256:" + base64.b64encode(hashlib.sha256(key).digest()).decode().rstrip("=")


class HostKeys:
    def __init__(self, accept_new: bool, events: UserInterface) -> None:
        self._accept_new = accept_new
        self._events = events
        self._own_file = locations.home("known_hosts")
        self._files: dict[Path, list[Entry]] = {}
        self._asking = threading.Lock()
        self._filing = threading.Lock()
        self._unknown: set[str] = set()
        self._answers: dict[str, bool] = {}

    def files(self, login: Login) -> list[Path]:
        """Those that count for this host. OpenSSH adds a key that is accepted to the first."""
        is_with_user = any(not entry.marker for entry in self._entries(login, login.known_hosts))
        config_forgets = login.strictness in _ACCEPTING and login.known_hosts[0] == Path(os.devnull)
        if is_with_user or (config_forgets and not self._entries(login, [self._own_file])):
            return [Path(os.devnull), *login.known_hosts]
        return [self._own_file, *login.known_hosts]

    def recorded(self, login: Login) -> list[Entry]:
        return self._entries(login, self.files(login))

    def admit(self, login: Login, offered: str) -> None:
        """Returns only if this key, which OpenSSH does not know, is to be trusted."""
        self.refuse_if_changed(login, offered)
        if self._accept_new or login.strictness in _ACCEPTING or self._is_trusted_by_user(login, offered):
            self._own_file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            return
        fix = f"Check it by logging in once with `{login.by_hand}`, or pass --accept-new-host-keys."
        raise Unreachable(f"its host key is not known: {offered}\n", "host_key_unknown", fix)

    def refuse_if_changed(self, login: Login, offered: str) -> None:
        if known := [entry for entry in self.recorded(login) if not entry.marker]:
            old = next((entry for entry in known if offered.startswith(entry.kind)), known[0])
            raise Unreachable(
                f"its host key has changed, so nothing was sent.\n"
                f"    recorded: {old.kind} {fingerprint(old.key)} ({old.file}:{old.line})\n"
                f"    offered:  {offered}",
                "host_key_changed",
                f"If the device was reinstalled, forget the old key: ssh-keygen -R '{login.key_name}' -f '{old.file}'",
            )

    def _is_trusted_by_user(self, login: Login, offered: str) -> bool:
        """One question covers all the keys that turn up together."""
        if not (login.may_ask and login.strictness == "ask" and self._events.can_ask()):
            return False
        line = f"  {login.key_name}  {offered}\n"
        self._unknown.add(line)
        with self._asking:
            batch: set[str] = set()
            # Other logins may be about to find unknown keys too, so this waits until no more turn up.
            while line not in self._answers and len(batch) < len(self._unknown):
                batch = self._unknown.copy()
                time.sleep(_GATHERING_SECONDS)
            if asked := sorted(batch - self._answers.keys()):
                question = f"These host keys are not known:\n{''.join(asked)}Trust and record them? (yes/no) "
                is_yes = (self._events.ask(question, is_secret=False) or "").strip().lower() in ("y", "yes")
                self._answers |= dict.fromkeys(asked, is_yes)
            return self._answers[line]

    def _entries(self, login: Login, files: Iterable[Path]) -> list[Entry]:
        return [entry for file in files for entry in self._read(file) if entry.matches(login.key_name.lower())]

    def _read(self, file: Path) -> list[Entry]:
        with self._filing:
            if file not in self._files:
                self._files[file] = parse(file.read_text(errors="replace"), file) if os.path.isfile(file) else []
            return self._files[file]
