"""The keys offered at login: those that ssh_config names, then the agent's others."""

import functools
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.auth_strategy import AuthStrategy, InMemoryPrivateKey

from orchestrator.fleet.ssh.config import Login

AGENT_SECONDS = 25  # it may be asking the user to approve


@functools.cache
def _load(path: Path) -> Any:
    """The key, or why it cannot be used."""
    try:
        return paramiko.PKey.from_path(path)
    except (TypeError, paramiko.PasswordRequiredException):
        return f"it has a passphrase: run `ssh-add {path}`"
    except (OSError, ValueError, UnsupportedAlgorithm, paramiko.UnknownKeyType, paramiko.SSHException):
        return "it is not a private key that can be read"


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


class Identities(AuthStrategy):
    def __init__(self, login: Login) -> None:
        super().__init__(ssh_config=None)
        self._login = login
        self.tried: list[str] = []

    def authenticate(self, transport: Any) -> Any:
        self._agent = _Agent(self._login.agent)
        try:
            return super().authenticate(transport)
        finally:
            self._agent.close()

    def get_sources(self) -> Iterator[Any]:
        held = {key.get_base64(): key for key in self._agent.get_keys()}
        for path in filter(Path.is_file, self._login.identities):
            public = path if path.suffix == ".pub" else Path(f"{path}.pub")
            words = public.read_text(errors="replace").split() if public.is_file() else []
            key = held.pop(words[1], None) if len(words) > 1 else None
            key = key or _load(path)
            self.tried.append(f"{path} ({key})" if isinstance(key, str) else str(path))
            if not isinstance(key, str):
                yield InMemoryPrivateKey(self._login.user, key)
        for key in () if self._login.identities_only else held.values():
            self.tried.append(f"{key.fingerprint} from the agent")
            yield InMemoryPrivateKey(self._login.user, key)
