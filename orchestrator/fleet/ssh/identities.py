"""The keys offered at login: those that ssh_config names, then the agent's others, then those with a passphrase."""

import base64
import contextlib
import copy
import enum
import socket
import threading
from collections.abc import Generator, Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from orchestrator.fleet.ssh.certificates import SUFFIX, certified_key
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.secrets import Secrets

AGENT_SECONDS = 25  # it may be asking the user to approve


class _Unusable(enum.Enum):
    LOCKED = "it has a passphrase"
    UNREADABLE = "it is not a private key that can be read"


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
        self._secrets = secrets
        self._lock = threading.Lock()
        self._keys: dict[Path, paramiko.PKey | _Unusable] = {}

    def offers(self, login: Login, tried: list[str]) -> Generator[paramiko.PKey, None, None]:
        """Notes in `tried` what was offered, and what could not be."""
        with contextlib.closing(_Agent(login.agent)) as agent:
            in_agent = {key.blob: key for key in agent.get_keys()}
            certificates = _certificate_files(login) + [blob for blob, key in in_agent.items() if SUFFIX in key.name]

            def offer(name: str, key: paramiko.PKey | _Unusable) -> Iterator[paramiko.PKey]:
                if isinstance(key, _Unusable):
                    advice = f": run `ssh-add {name}`" if key is _Unusable.LOCKED else ""
                    tried.append(f"{name} ({key.value}{advice})")
                else:
                    tried.append(name)
                    yield from _certified(key, certificates)
                    yield key

            locked = []
            for path in login.identities:
                public = _public(Path(f"{path}.pub")) or _public(path)
                if public in in_agent:
                    yield from offer(str(path), in_agent.pop(public))
                elif path.is_file():
                    key = self._key(path, may_ask=False)
                    if key is _Unusable.LOCKED:
                        locked.append(path)
                    else:
                        yield from offer(str(path), key)
            if not login.identities_only:
                for other in in_agent.values():
                    if SUFFIX not in other.name:
                        yield from offer(f"{other.fingerprint} from the agent", other)
            for path in locked:
                yield from offer(str(path), self._key(path, may_ask=login.may_ask))

    def _key(self, path: Path, may_ask: bool) -> paramiko.PKey | _Unusable:
        def unlocks(passphrase: str) -> bool:
            self._keys[path] = _load(path, passphrase)
            return not isinstance(self._keys[path], _Unusable)

        with self._lock:
            if path not in self._keys:
                self._keys[path] = _load(path, passphrase=None)
            if may_ask and self._keys[path] is _Unusable.LOCKED:
                self._secrets.prove(str(path), str(path), f"Passphrase for {path}: ", unlocks)
            return self._keys[path]


def _load(path: Path, passphrase: str | None) -> paramiko.PKey | _Unusable:
    try:
        key = paramiko.PKey.from_path(path, passphrase.encode() if passphrase else None)
    except (TypeError, paramiko.PasswordRequiredException):
        return _Unusable.LOCKED
    except (OSError, ValueError, UnsupportedAlgorithm, paramiko.UnknownKeyType, paramiko.SSHException):
        return _Unusable.LOCKED if passphrase else _Unusable.UNREADABLE
    key.public_blob = None  # paramiko attaches the certificate beside the file, and would never offer the plain key
    return key


def _certificate_files(login: Login) -> list[bytes]:
    beside_keys = [Path(str(path).removesuffix(".pub") + "-cert.pub") for path in login.identities]
    return [blob for blob in map(_public, (*login.certificates, *beside_keys)) if blob]


def _public(path: Path) -> bytes | None:
    """From a public key, a certificate, or the header of a private key, which no passphrase covers."""
    try:
        content = path.read_bytes()
        if not content.startswith(b"-----BEGIN OPENSSH"):
            return base64.b64decode(content.split()[1])
        header = paramiko.Message(base64.b64decode(content.split(b"-----")[2]).partition(b"\0")[2])
        for _ in ("cipher", "key derivation", "its options"):
            header.get_string()
        header.get_int()  # the number of keys, which is always 1
        return bytes(header.get_string())
    except (OSError, IndexError, ValueError):
        return None


def _certified(key: paramiko.PKey, certificates: list[bytes]) -> Iterator[paramiko.PKey]:
    """A copy of the key with each certificate that is for it."""
    for blob in dict.fromkeys(certificates):
        if certified_key(blob) == key.asbytes():
            is_in_agent = isinstance(key, paramiko.AgentKey)
            certified = paramiko.AgentKey(key.agent, key.blob) if is_in_agent else copy.copy(key)
            certified.public_blob = paramiko.PublicBlob.from_message(paramiko.Message(blob))
            yield certified
