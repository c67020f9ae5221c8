"""Fabric opens the connection; one raw channel then carries the agent and all its requests."""

import contextlib
import logging
import shlex
import socket
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import fabric
import paramiko
from paramiko.auth_strategy import AuthFailure

from orchestrator.fleet.connection import PYTHON_ARGUMENTS, Unreachable
from orchestrator.fleet.local import ProcessPipe
from orchestrator.fleet.ssh.config import Login, resolve
from orchestrator.fleet.ssh.host_keys import Entry, HostKeys
from orchestrator.fleet.ssh.identities import Identities

CONNECT_SECONDS = 10
# sshd starts dropping logins when ten are pending.
_HANDSHAKES: dict[object, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(8))

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or its thread prints tracebacks


class _Verify(paramiko.MissingHostKeyPolicy):
    """The client is given no keys, so paramiko asks this about every host."""

    def __init__(self, host_keys: HostKeys, login: Login, recorded: list[Entry]) -> None:
        self._host_keys, self._login, self._recorded = host_keys, login, recorded

    def missing_host_key(self, client: Any, hostname: str, key: Any) -> None:
        self._host_keys.verify(self._login, self._recorded, key.get_name(), key.asbytes())


class SshPipe:
    def __init__(self, destination: str, config: Path | None, host_keys: HostKeys) -> None:
        self._destination, self._config, self._host_keys = destination, config, host_keys
        self._socket: socket.socket | None = None
        self._proxy: ProcessPipe | None = None
        self._connection: Any = None
        self._channel: Any = None

    def open(self) -> None:
        login = resolve(self._destination, self._config)
        identities = Identities(login)
        try:
            with _HANDSHAKES[(login.host, login.port) if not login.proxy else "proxied"]:
                self._log_in(login, identities)
            self._channel = self._connection.create_session()
            self._channel.exec_command(shlex.join(["python3", *PYTHON_ARGUMENTS]))
        except AuthFailure:
            tried = ", ".join(identities.tried) or "nothing: there is no key file and no key in the agent"
            raise Unreachable(
                f"{login.user}@{login.host} refused the login. Tried {tried}.\n"
                f"  `{login.command}` must work without a password; `ssh-copy-id` sets that up."
            ) from None
        except (OSError, EOFError, paramiko.SSHException) as error:
            cause = (self._proxy and self._proxy.errors().strip()) or getattr(error, "strerror", None) or str(error)
            raise Unreachable(
                f"cannot reach {login.host} port {login.port}: {cause or 'it closed the connection'}. "
                f"Check that `{login.command}` works."
            ) from None

    def _log_in(self, login: Login, identities: Identities) -> None:
        recorded = self._host_keys.recorded(login)
        self._connection = fabric.Connection(
            login.host,
            user=login.user,
            port=login.port,
            # A config of its own, and empty: Fabric's is not safe to share, and misreads some ssh_config lines.
            config=fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
            connect_kwargs={
                "sock": self._dial(login),
                "auth_strategy": identities,
                "transport_factory": lambda sock, **options: _transport(sock, recorded, options),
            },
        )
        self._connection.client.set_missing_host_key_policy(_Verify(self._host_keys, login, recorded))
        self._connection.open()

    def _dial(self, login: Login) -> socket.socket:
        if login.proxy:
            self._proxy = ProcessPipe(login.proxy, own_session=True)
            self._proxy.open()
            self._socket = self._proxy.socket
            return self._socket
        # IPv4 first: the address that a device sees itself reached at is the one its peers will dial.
        addresses = sorted(socket.getaddrinfo(login.host, login.port, type=socket.SOCK_STREAM))
        self._socket = socket.create_connection((str(addresses[0][4][0]), login.port), login.timeout or CONNECT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._socket

    def sendall(self, content: bytes) -> None:
        self._channel.sendall(content)

    def recv(self, size: int) -> bytes:
        return bytes(self._channel.recv(size))

    def errors(self) -> str:
        self._channel.status_event.wait(1)
        return (
            str(self._channel.recv_stderr(1 << 16).decode(errors="replace"))
            if self._channel.recv_stderr_ready()
            else ""
        )

    def close(self) -> None:
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        if self._connection:
            self._connection.client.close()
        if self._proxy:
            self._proxy.close()
        elif self._socket:
            self._socket.close()


def _transport(sock: socket.socket, recorded: list[Entry], options: dict[str, Any]) -> Any:
    transport = paramiko.Transport(sock, **options)
    security = transport.get_security_options()
    # Ask for a kind of key that is on record, or a host with several would seem to have changed.
    kinds = {entry.kind for entry in recorded if not entry.marker}
    security.key_types = sorted(
        security.key_types, key=lambda kind: ("ssh-rsa" if "rsa" in kind else kind) not in kinds
    )
    security.ciphers = sorted(security.ciphers, key=lambda cipher: "gcm" not in cipher)
    return transport
