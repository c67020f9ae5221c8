"""Prove who we are: with keys, then a password, or with both where the device wants both."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import paramiko

from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.identities import Keyring
from orchestrator.fleet.ssh.secrets import Secrets

_TYPED = {"password", "keyboard-interactive"}


class Authentication:
    """The `auth_strategy` of one login."""

    def __init__(self, login: Login, keyring: Keyring, secrets: Secrets, is_jump: bool) -> None:
        self._login, self._keyring, self._secrets = login, keyring, secrets
        self._name = f"{login.user}@{login.host}"
        self._family = self._name if is_jump else login.user  # a jump host's password is not sent to the devices
        self._allowed = set(login.methods)
        self._tried: list[str] = []
        self._is_half_done = False

    def authenticate(self, transport: Any) -> None:
        self._transport = transport
        with contextlib.closing(self._keyring.offers(self._login, self._tried)) as keys:
            while "publickey" in self._allowed and (key := next(keys, None)):
                if self._attempt(transport.auth_publickey, key) and transport.is_authenticated():
                    return
        if self._login.may_ask and self._secrets.can_ask():
            self._attempt(transport.auth_none)  # to learn what the device takes
            while not transport.is_authenticated() and self._allowed & _TYPED and self._type():
                pass
        if not transport.is_authenticated():
            self._refused("refused the login")

    def _type(self) -> bool:
        """Whether the device accepted what was typed."""
        self._tried.append("a password")
        if "password" not in self._allowed:
            return self._converse()
        return self._with_password(lambda secret: self._attempt(self._transport.auth_password, secret))

    def _with_password(self, works: Callable[[str], bool]) -> bool:
        subject = f"{self._name}:{self._login.port}"
        return self._secrets.prove(subject, self._family, f"Password for {self._name}: ", works)

    def _converse(self) -> bool:
        """PAM asks the questions. A password may be used again, and anything else is the user's to answer."""
        asked: list[str] = []

        def attempt(password: str | None) -> bool:
            def answer(title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
                asked.extend(text for text, _ in prompts if "password" in text.lower())
                return [
                    (
                        password
                        if "password" in text.lower()
                        else self._secrets.ask_once(f"({self._name}) {text}", not echo)
                    )
                    or ""
                    for text, echo in prompts
                ]

            return self._attempt(self._transport.auth_interactive, answer)

        if self._is_half_done and (attempt(None) or not asked):  # a second factor needs no password
            return bool(self._transport.is_authenticated())
        return self._with_password(attempt)

    def _attempt(self, method: Callable[..., list[str]], *credentials: Any) -> bool:
        began = time.monotonic()
        try:
            further = method(self._login.user, *credentials)
        except paramiko.BadAuthenticationType as refusal:
            self._allowed = set(refusal.allowed_types) & self._login.methods
            return False
        except (paramiko.SSHException, EOFError):
            # paramiko raises the same exception for silence as for a refusal.
            if time.monotonic() - began >= self._transport.auth_timeout:
                raise TimeoutError from None
            if not self._transport.is_active():
                self._refused("hung up during the login, as it does after too many keys")
            return False
        self._allowed, self._is_half_done = set(further) & self._login.methods, True
        return True

    def _refused(self, what: str) -> None:
        tried = ", ".join(self._tried) or "nothing: there is no key file and no key in the agent"
        fix = "" if self._secrets.can_ask() else " A password or passphrase is asked for only at a terminal."
        raise Unreachable(
            f"{self._name} {what}. Tried {tried}.\n", "login_refused", f"Check that `{self._login.by_hand}` works.{fix}"
        )
