"""The keys that Fabric offers: those that ssh_config names, then the agent's others. It asks for no passphrase."""

import base64
import contextlib
import socket
import threading
from collections.abc import Iterator
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm

from orchestrator.fleet.ssh.config import Login

AGENT_SECONDS = 25  # it may be asking the user to approve
_UNREADABLE = (OSError, TypeError, ValueError, UnsupportedAlgorithm, paramiko.UnknownKeyType, paramiko.SSHException)


class _Agent(paramiko.agent.AgentSSH):
    """paramiko's own class knows only $SSH_AUTH_SOCK, not IdentityAgent."""

    def __init__(self, address: str | None) -> None:
        super().__init__()
        if address and address != "none":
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
    """Each file is read once for all devices."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._keys: dict[Path, paramiko.PKey | None] = {}

    @contextlib.contextmanager
    def offers(self, login: Login) -> Iterator[list[paramiko.PKey]]:
        with contextlib.closing(_Agent(login.agent)) as agent:
            in_agent = {key.blob: key for key in agent.get_keys()}
            named = [in_agent.pop(_public(path), None) or self._key(path) for path in login.identities]
            others = [] if login.identities_only else in_agent.values()
            yield [key for key in (*named, *others) if key]

    def _key(self, path: Path) -> paramiko.PKey | None:
        """None if it is locked, or of a kind that only OpenSSH reads."""
        with self._lock, contextlib.suppress(*_UNREADABLE):
            if path not in self._keys:
                self._keys[path] = None
                self._keys[path] = paramiko.PKey.from_path(path)
        return self._keys[path]


def _public(path: Path) -> bytes | None:
    try:
        return base64.b64decode(Path(str(path).removesuffix(".pub") + ".pub").read_bytes().split()[1])
    except (OSError, IndexError, ValueError):
        return None
