"""Logs in to a command's devices, a few at a time, and shares one connection to each jump host among them."""

import threading
import time
from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.errors import Cause
from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.authentication import Authentication
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.host_keys import HostKeys, UnknownKey
from orchestrator.fleet.ssh.identities import Keyring
from orchestrator.fleet.ssh.secrets import Secrets
from orchestrator.fleet.ssh.session import Session

PENDING_LOGINS = 8  # sshd starts dropping logins when ten are pending
FAILURE_SECONDS = 10  # for so long, a jump host's failure stands for every device behind it


@dataclass
class _Jump:
    lock: threading.Lock = field(default_factory=threading.Lock)
    session: Session | None = None
    failure: Cause | None = None
    failed_at: float = float("-inf")


class Dialer:
    def __init__(self, host_keys: HostKeys, secrets: Secrets) -> None:
        self._host_keys = host_keys
        self._secrets = secrets
        self._keyring = Keyring(secrets)
        secrets.begin()
        self._lock = threading.Lock()
        self._jumps: dict[Login, _Jump] = defaultdict(_Jump)
        self._turns: dict[str, threading.Semaphore] = defaultdict(lambda: threading.Semaphore(PENDING_LOGINS))
        self._unanswered_since: dict[Login, float] = {}

    def log_in(self, login: Login, abandoned: threading.Event, is_jump: bool = False) -> Session:
        """A host that answers only after the login was `abandoned` causes no question to the user."""

        def on_answer() -> None:
            self._unanswered_since.pop(login, None)
            if abandoned.is_set():
                raise Unreachable(f"{login.host} answered too late", "unreachable", "Try again.")

        through = self._jump(login.jump, abandoned) if login.jump else None
        with self._lock:
            turn = self._turns["proxied" if login.proxy else f"{login.host}:{login.port}"]
        session = Session(login, self._host_keys, through, on_answer)
        try:
            with turn:
                self._unanswered_since[login] = time.monotonic()
                try:
                    session.open(Authentication(login, self._keyring, self._secrets, is_jump))
                finally:
                    self._unanswered_since.pop(login, None)
        except UnknownKey as unknown:
            if not self._host_keys.ask_about(unknown):
                raise
            return self.log_in(login, abandoned, is_jump)
        return session

    def unanswered_seconds(self, login: Login) -> float:
        """How long the host, or a jump host on the way to it, has been dialled in vain."""
        since = self._unanswered_since.get(login)
        if since is None:
            return self.unanswered_seconds(login.jump) if login.jump else 0
        if login.proxy or login.timeout:  # a command may be asking the user, and a deadline of theirs stands
            return 0
        return time.monotonic() - since

    def hang_up(self) -> None:
        with self._lock:
            jumps = list(self._jumps.values())
            self._jumps.clear()
        for jump in jumps:
            if jump.session:
                jump.session.close()

    def _jump(self, login: Login, abandoned: threading.Event) -> Session:
        with self._lock:
            jump = self._jumps[login]
        with jump.lock:
            if not (jump.session and jump.session.is_open) and time.monotonic() > jump.failed_at + FAILURE_SECONDS:
                try:
                    jump.session = self.log_in(login, abandoned, is_jump=True)
                except Unreachable as error:
                    jump.session = None
                    jump.failure = error.cause.prefixed(f"its jump host {login.host}")
                    jump.failed_at = time.monotonic()
            if not jump.session:
                assert jump.failure
                raise Unreachable(jump.failure.what, jump.failure.code, jump.failure.fix)
            return jump.session
