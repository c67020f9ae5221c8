"""One raw channel carries the agent and all its requests."""

import subprocess
import threading

import paramiko

from orchestrator.fleet.connection import Pipe
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.dialer import Dialer
from orchestrator.fleet.ssh.session import Session
from orchestrator.fleet.targets.local import ProcessPipe


def ssh_pipe(login: Login, dialer: Dialer, command: str) -> Pipe:
    """`command` is run by the login's shell."""
    if _has_master(login):
        # OpenSSH's shared connection is used, since opening it may have taken a hardware key or Kerberos.
        options = ("-T", "-oBatchMode=yes", "-oClearAllForwardings=yes", "-oRemoteCommand=none", "-oProxyCommand=false")
        return ProcessPipe(["ssh", *options, "-S", str(login.control), *login.command[1:], command], may_outlive=False)
    return SshPipe(login, dialer, command)


def _has_master(login: Login) -> bool:
    if not (login.control and login.control.exists()):
        return False
    try:
        check = subprocess.run(["ssh", "-O", "check", *login.command[1:]], capture_output=True, timeout=10)
        return check.returncode == 0
    except subprocess.TimeoutExpired:
        return False


class SshPipe:
    def __init__(self, login: Login, dialer: Dialer, command: str) -> None:
        self._login = login
        self._command = command
        self._dialer = dialer
        self._session: Session | None = None
        self._channel: paramiko.Channel | None = None
        self._closed = threading.Event()

    def open(self) -> None:
        self._session = self._dialer.log_in(self._login, self._closed)
        if self._closed.is_set():
            self._session.close()

    def unanswered_seconds(self) -> float:
        return 0 if self._session else self._dialer.unanswered_seconds(self._login)

    def sendall(self, content: bytes) -> None:
        assert self._session
        try:
            if not self._channel:  # paramiko waits for this without a limit, so it happens under a call's deadline
                self._channel = self._session.transport.open_session()
                self._channel.exec_command(self._command)
            self._channel.sendall(memoryview(content))  # or it copies the rest after each packet
        except paramiko.SSHException as error:
            raise ConnectionError(error) from None

    def recv(self, size: int) -> bytes:
        assert self._channel
        return bytes(self._channel.recv(size))

    def errors(self) -> str:
        if self._channel:
            self._channel.status_event.wait(1)
            if self._channel.recv_stderr_ready():
                return str(self._channel.recv_stderr(1 << 16).decode(errors="replace"))
        return ""

    def close(self) -> None:
        self._closed.set()
        if self._session:
            self._session.close()
