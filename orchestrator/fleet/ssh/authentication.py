"""Prove who we are: with keys, then a password, or with both where the device wants both."""

import contextlib
import time
from collections.abc import Callable
from typing import NoReturn

import paramiko

from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.identities import Keyring
from orchestrator.fleet.ssh.secrets import Secrets

_TYPED = {"password", "keyboard-interactive"}  # the methods in which the user types something


class Authentication:
    """The `auth_strategy` of one login."""

    def __init__(self, login: Login, keyring: Keyring, secrets: Secrets, is_jump: bool) -> None:
        self._login = login
        self._keyring = keyring
        self._secrets = secrets
        self._name = f"{login.user}@{login.host}"
        self._family = self._name if is_jump else login.user  # a jump host's password is not sent to the devices
        self._allowed = set(login.methods)
        self._tried: list[str] = []
        self._has_first_factor = False

    def authenticate(self, transport: paramiko.Transport) -> None:
        self._transport = transport
        with contextlib.closing(self._keyring.offers(self._login, self._tried)) as keys:
            while "publickey" in self._allowed and (key := next(keys, None)):
                if self._attempt(transport.auth_publickey, key) and transport.is_authenticated():
                    return
        if self._login.may_ask and self._secrets.can_ask():
            self._attempt(transport.auth_none)  # to learn what the device takes
            while not transport.is_authenticated() and self._allowed & _TYPED:
                if not self._try_typed():
                    break
        if not transport.is_authenticated():
            self._give_up("refused the login")

    def _try_typed(self) -> bool:
        """Whether the device accepted what was typed."""
        self._tried.append("a password")
        if "password" not in self._allowed:
            return self._try_interactive()
        return self._with_password(lambda secret: self._attempt(self._transport.auth_password, secret))

    def _with_password(self, works: Callable[[str], bool]) -> bool:
        subject = f"{self._name}:{self._login.port}"
        return self._secrets.prove(subject, self._family, f"Password for {self._name}: ", works)

    def _try_interactive(self) -> bool:
        """PAM asks the questions. A password may be used again, and anything else is the user's to answer."""
        was_password_asked = False

        def attempt(password: str | None) -> bool:
            def answer(title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
                nonlocal was_password_asked
                answers = []
                for prompt, is_echoed in prompts:
                    if "password" in prompt.lower():
                        was_password_asked = True
                        answers.append(password or "")
                    else:
                        typed = self._secrets.ask_once(f"({self._name}) {prompt}", is_secret=not is_echoed)
                        answers.append(typed or "")
                return answers

            return self._attempt(self._transport.auth_interactive, answer)

        # After a first factor, the second may need no password.
        if self._has_first_factor and (attempt(password=None) or not was_password_asked):
            return bool(self._transport.is_authenticated())
        return self._with_password(attempt)

    def _attempt(self, method: Callable[..., list[str]], *credentials: object) -> bool:
        began = time.monotonic()
        try:
            still_wanted = method(self._login.user, *credentials)
        except paramiko.BadAuthenticationType as refusal:
            self._allowed = set(refusal.allowed_types) & self._login.methods
            return False
        except (paramiko.SSHException, EOFError):
            # paramiko raises the same exception for silence as for a refusal.
            if time.monotonic() - began >= self._transport.auth_timeout:
                raise TimeoutError from None
            if not self._transport.is_active():
                self._give_up("hung up during the login, as it does after too many keys")
            return False
        self._allowed = set(still_wanted) & self._login.methods
        self._has_first_factor = True
        return True

    def _give_up(self, what: str) -> NoReturn:
        tried = ", ".join(self._tried) or "nothing: there is no key file and no key in the agent"
        fix = "" if self._secrets.can_ask() else " A password or passphrase is asked for only at a terminal."
        raise Unreachable(
            f"{self._name} {what}. Tried {tried}.\n", "login_refused", f"Check that `{self._login.by_hand}` works.{fix}"
        )
