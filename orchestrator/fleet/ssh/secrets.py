"""Passwords and passphrases. Each is asked for once, and lives only in this process."""

import os
import subprocess
import threading
from collections.abc import Callable

from orchestrator.fleet.user_interface import UserInterface

TRIES = 3
ANSWER_SECONDS = 100  # sshd waits 120


class Secrets:
    def __init__(self, events: UserInterface) -> None:
        self._events = events
        self._proven: dict[str, str] = {}
        self._given_up: set[str] = set()
        self._asking = threading.RLock()  # a one-time code may be asked for while a password is being tried

    def can_ask(self) -> bool:
        return bool(self._askpass()) or self._events.can_ask()

    def prove(self, subject: str, family: str, question: str, works: Callable[[str], bool]) -> bool:
        """Find the secret of `subject`, such as a login or a key file. Returns whether one `works`.

        The secret that worked for one of a `family` is tried on the rest before the user is asked.
        """
        while True:
            known = self._known(subject, family)
            if known and works(known):
                self._proven[subject] = known
                return True
            with self._asking:
                # If another login has got a new one from the user meanwhile, that is tried first.
                if self._known(subject, family) == known:
                    return self._ask(subject, family, question, works)

    def ask_once(self, question: str, is_secret: bool) -> str | None:
        """For what cannot be used twice, such as a one-time code."""
        with self._asking:
            return self._answer(question, is_secret)

    def show(self, text: str) -> None:
        """Not in the middle of a question."""
        with self._asking:
            self._events.step(text)

    def begin(self) -> None:
        """A new command may ask again for what the last one gave up on."""
        self._given_up.clear()

    def _known(self, subject: str, family: str) -> str | None:
        return self._proven.get(subject) or self._proven.get(family)

    def _ask(self, subject: str, family: str, question: str, works: Callable[[str], bool]) -> bool:
        if family in self._given_up:
            return False
        for refusals in range(TRIES):
            answer = self._answer(f"That was refused. {question}" if refusals else question, is_secret=True)
            if not answer:
                break
            if works(answer):
                self._proven[subject] = self._proven[family] = answer
                return True
        self._given_up.add(family)
        return False

    def _askpass(self) -> str | None:
        wish = os.environ.get("SSH_ASKPASS_REQUIRE")
        return os.environ.get("SSH_ASKPASS") if wish in ("force", "prefer") else None

    def _answer(self, question: str, is_secret: bool) -> str | None:
        if not (program := self._askpass()):
            return self._events.ask(question, is_secret)
        try:
            given = subprocess.check_output([program, question], timeout=ANSWER_SECONDS, text=True, input="")
        except (OSError, subprocess.SubprocessError) as error:
            self._events.warning(f"SSH_ASKPASS gave no answer: {type(error).__name__} from {program}")
            return None
        return given.partition("\n")[0]
