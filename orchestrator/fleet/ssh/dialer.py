"""Logs in to a command's devices, a few at a time: by Fabric where that will do, and else by OpenSSH."""

import contextlib
import hashlib
import threading
import time
from collections.abc import Callable
from pathlib import Path

from orchestrator import locations
from orchestrator.errors import Cause
from orchestrator.fleet.connection import Pipe, Unreachable
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.dialogue import Dialogue
from orchestrator.fleet.ssh.host_keys import HostKeys
from orchestrator.fleet.ssh.identities import Keyring
from orchestrator.fleet.ssh.openssh import OpenSsh, open_master, through_master
from orchestrator.fleet.ssh.secrets import Secrets
from orchestrator.fleet.ssh.session import NotPlain, Session
from orchestrator.fleet.targets.local import ProcessPipe

PENDING_LOGINS = 8  # sshd starts dropping logins when ten are pending
FAILURE_SECONDS = 10  # for so long, a jump host's failure stands for every device behind it
SPARED_SECONDS = 3600  # for so long, Fabric leaves a host alone that refused it: sshd penalises failed logins


class Dialer:
    """What the logins of one command share."""

    def __init__(self, host_keys: HostKeys, secrets: Secrets) -> None:
        self.host_keys = host_keys
        self.secrets = secrets
        self.keyring = Keyring()
        secrets.begin()
        self.proxy_turn = threading.Semaphore(PENDING_LOGINS)  # each proxy may log in to one and the same host
        self.turns: dict[tuple[str, int], threading.Semaphore] = {}
        self._lock = threading.Lock()
        self._jumps: dict[Login, _Jump] = {}

    def pipe(self, login: Login, command: str) -> Pipe:
        """`command` is run by the login's shell."""
        if control := open_master(login):
            return ProcessPipe([*through_master(control), "shared", command], may_outlive=False)
        return _SshPipe(self, login, command)

    def jump(self, login: Login) -> "_Jump":
        with self._lock:
            if login in self._jumps and self._jumps[login].is_spent:
                self._jumps.pop(login).close()
            return self._jumps.setdefault(login, _Jump(self, login))

    def hang_up(self) -> None:
        with self._lock:
            while self._jumps:
                self._jumps.popitem()[1].close()


class _SshPipe:
    """One raw channel carries the agent and all its requests."""

    def __init__(self, dialer: Dialer, login: Login, command: str | None) -> None:
        self._dialer = dialer
        self._login = login
        self._command = command
        self._jump: _Jump | None = None
        self._line: Session | OpenSsh | None = None
        self._dialled_at: float | None = None  # until the host answers
        self._closed = threading.Event()

    def open(self, abandoned: threading.Event | None = None) -> None:
        """A host that answers only after the login was `abandoned` causes no question to the user."""
        login, abandoned = self._login, abandoned or self._closed
        tunnel = None
        if login.jump:
            self._jump = self._dialer.jump(login.jump)
            tunnel = [*through_master(self._jump.control(abandoned)), f"-W[{login.host}]:{login.port}", "shared"]
        turn = self._dialer.turns.setdefault((login.host, login.port), threading.Semaphore(PENDING_LOGINS))
        with turn, contextlib.ExitStack() as until_answer:
            if login.has_proxy:
                until_answer.enter_context(self._dialer.proxy_turn)
            self._dialled_at = time.monotonic()
            until_answer.callback(setattr, self, "_dialled_at", None)
            self._line = self._log_in(tunnel, abandoned, on_answer=until_answer.close)
        if self._closed.is_set():
            self._line.close()

    def unanswered_seconds(self) -> float:
        """How long the host, or a jump host on the way to it, has been dialled in vain."""
        if (dialled_at := self._dialled_at) is None:
            return self._jump.unanswered_seconds() if self._jump else 0
        if self._login.has_proxy or self._login.timeout:  # one may be asking the user, and the other is their wish
            return 0
        return time.monotonic() - dialled_at

    def sendall(self, content: bytes) -> None:
        assert self._line
        self._line.sendall(content)

    def recv(self, size: int) -> bytes:
        assert self._line
        return self._line.recv(size)

    def errors(self) -> str:
        return self._line.errors() if self._line else ""

    def close(self) -> None:
        self._closed.set()
        if self._line:
            self._line.close()

    def _log_in(
        self, tunnel: list[str] | None, abandoned: threading.Event, on_answer: Callable[[], None]
    ) -> Session | OpenSsh:
        dialer, login = self._dialer, self._login
        dialogue = Dialogue(login, self._command, tunnel, dialer.host_keys, dialer.secrets, abandoned, on_answer)
        recorded = dialer.host_keys.recorded(login)
        refusal = locations.cache("not_plain", hashlib.sha256(repr(login).encode()).hexdigest())
        has_refused = refusal.exists() and time.time() - refusal.stat().st_mtime < SPARED_SECONDS
        is_on_record = recorded and not any(entry.marker for entry in recorded)
        if not (self._command and login.is_plain and is_on_record) or has_refused:
            return dialogue.log_in()
        with dialer.keyring.offers(login) as keys, contextlib.suppress(NotPlain):
            if not keys:
                return dialogue.log_in()
            return Session(login, self._command, recorded, on_answer).open(keys, tunnel)
        ssh = dialogue.log_in()
        with contextlib.suppress(OSError):
            refusal.parent.mkdir(parents=True, exist_ok=True)
            refusal.touch()
        return ssh


class _Jump(_SshPipe):
    """The one connection to a jump host, for all the devices behind it."""

    def __init__(self, dialer: Dialer, login: Login) -> None:
        super().__init__(dialer, login, command=None)
        self._opening = threading.Lock()
        self._failure: Cause | None = None
        self._failed_at = float("inf")

    @property
    def is_spent(self) -> bool:
        has_ended = isinstance(self._line, OpenSsh) and self._line.has_ended
        return has_ended or time.monotonic() > self._failed_at + FAILURE_SECONDS

    def control(self, abandoned: threading.Event) -> Path:
        if users_own := open_master(self._login):
            return users_own
        with self._opening:
            try:
                if not (self._line or self._failure):
                    self.open(abandoned)
            except Unreachable as error:
                self._failure = error.cause.prefixed(f"its jump host {self._login.host}")
                self._failed_at = time.monotonic()
        if self._failure:
            raise Unreachable(self._failure.what, self._failure.code, self._failure.fix)
        assert isinstance(self._line, OpenSsh)
        return self._line.control
