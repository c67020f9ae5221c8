"""The keys offered at login: those that ssh_config names, then the agent's others, then those with a passphrase."""

import base64
import contextlib
import copy
import socket
import threading
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from orchestrator.fleet.ssh.certificates import SUFFIX, certified_key
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.secrets import Secrets

AGENT_SECONDS = 25  # it may be asking the user to approve
_LOCKED, _UNREADABLE = "it has a passphrase", "it is not a private key that can be read"


class _Agent(paramiko.agent.AgentSSH):
    """paramiko's own class knows only $SSH_AUTH_SOCK, not IdentityAgent."""

    def __init__(self, address: str | None) -> None:
        super().__init__()
        if address:
            line = socket.socket(socket.AF_UNIX)
            line.settimeout(AGENT_SECONDS)
            try:
                line.connect(address)
                self._connect(line)
            except (OSError, paramiko.SSHException):
                line.close()  # as in OpenSSH, a dead agent is no agent

    def close(self) -> None:
        self._close()


class Keyring:
    """Each file is read, and unlocked, once for all devices."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets, self._lock = secrets, threading.Lock()
        self._keys: dict[Path, Any] = {}  # or why the file cannot be used

    def offers(self, login: Login, tried: list[str]) -> Generator[Any, None, None]:
        """Notes in `tried` what was offered, and what could not be."""
        with contextlib.closing(_Agent(login.agent)) as agent:
            held = {key.blob: key for key in agent.get_keys()}
            beside = (Path(str(path).removesuffix(".pub") + "-cert.pub") for path in login.identities)
            certificates = [
                *filter(None, map(_public, (*login.certificates, *beside))),
                *(x for x in held if SUFFIX in held[x].name),
            ]
            locked = []
            for path in login.identities:
                key = held.pop(_public(Path(f"{path}.pub")) or _public(path), None) or (
                    path.is_file() and self._key(path)
                )
                if key is _LOCKED:
                    locked.append(path)
                elif key:
                    yield from _forms(str(path), key, certificates, tried)
            for key in () if login.identities_only else (key for key in held.values() if SUFFIX not in key.name):
                yield from _forms(f"{key.fingerprint} from the agent", key, certificates, tried)
            for path in locked:
                key = self._key(path, may_ask=login.may_ask)
                yield from _forms(
                    str(path), f"{key}: run `ssh-add {path}`" if key is _LOCKED else key, certificates, tried
                )

    def _key(self, path: Path, may_ask: bool = False) -> Any:
        def unlocks(passphrase: str | None) -> bool:
            try:
                self._keys[path] = paramiko.PKey.from_path(path, passphrase and passphrase.encode())
                self._keys[path].public_blob = None
            except (TypeError, paramiko.PasswordRequiredException):
                self._keys[path] = _LOCKED
            except (OSError, ValueError, UnsupportedAlgorithm, paramiko.UnknownKeyType, paramiko.SSHException):
                self._keys[path] = _LOCKED if passphrase else _UNREADABLE
            return not isinstance(self._keys[path], str)

        with self._lock:
            if path not in self._keys:
                unlocks(None)
            if may_ask and self._keys[path] is _LOCKED:
                self._secrets.prove(str(path), str(path), f"Passphrase for {path}: ", unlocks)
            return self._keys[path]


def _public(path: Path) -> bytes | None:
    """From a public key, a certificate, or the header of a private key, which no passphrase covers."""
    try:
        content = path.read_bytes()
        if not content.startswith(b"-----BEGIN OPENSSH"):
            return base64.b64decode(content.split()[1])
        header = paramiko.Message(base64.b64decode(content.split(b"-----")[2]).partition(b"\0")[2])
        *_, key = header.get_string(), header.get_string(), header.get_string(), header.get_int(), header.get_string()
        return bytes(key)
    except (OSError, IndexError, ValueError):
        return None


def _forms(name: str, key: Any, certificates: list[bytes], tried: list[str]) -> Iterator[Any]:
    """With each certificate of it, and then plain."""
    tried.append(f"{name} ({key})" if isinstance(key, str) else name)
    if not isinstance(key, str):
        for blob in (each for each in dict.fromkeys(certificates) if certified_key(each) == key.asbytes()):
            is_held = isinstance(key, paramiko.AgentKey)
            certified = paramiko.AgentKey(key.agent, key.blob) if is_held else copy.copy(key)
            certified.public_blob = paramiko.PublicBlob.from_message(paramiko.Message(blob))
            yield certified
        yield key
