"""See an OpenSSH login through. Its questions go to the user one at a time, and a secret is asked for only once."""

import re
import shlex
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.fleet.connection import Unreachable
from orchestrator.fleet.ssh import config
from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.ssh.host_keys import HostKeys
from orchestrator.fleet.ssh.openssh import OpenSsh, literal, quoted
from orchestrator.fleet.ssh.secrets import ANSWER_SECONDS, TRIES, Secrets

_LOOK_SECONDS = 0.02
_PROMPT_SECONDS = 0.2  # after so long a pause, what looks like a prompt is one
_NOTICE_SECONDS = 2  # after so long, the user sees whatever the login has said, such as a link to open
# OpenSSH asks us about each new host key, and writes nothing else to known_hosts.
_ASKING = ("StrictHostKeyChecking=ask", "BatchMode=no", "UpdateHostKeys=no", "CheckHostIP=no", "FingerprintHash=sha256")
_PASSWORD = re.compile(r"(?i)(?<!new )(?<!one-time )password( for \S+)?:$")
_PASSPHRASE = re.compile(r"Enter passphrase for key '(.*)':")
_HOST_KEY = re.compile(r"(?m)^debug1: Server host (?:key|certificate): (\S+ SHA256:[\w+/]+)")


@dataclass(frozen=True)
class _Question:
    text: str
    is_secret: bool
    subject: str | None = None  # whose secret it is, if that can be used again
    family: str = ""
    is_passphrase: bool = False


@dataclass
class Dialogue:
    login: Login
    command: str | None  # None for a jump host
    tunnel: list[str] | None  # the command that leads to a host behind a jump host
    host_keys: HostKeys
    secrets: Secrets
    abandoned: threading.Event
    on_answer: Callable[[], None]  # called when the host has shown its key, before it asks anything

    def log_in(self, family: str | None = None) -> OpenSsh:
        login = self.login
        self._may_ask = login.may_ask and self.secrets.can_ask()
        has_both_families = not (family or self.tunnel or login.has_proxy) and len(dict(login.addresses())) > 1
        settings = [*_ASKING, f"NumberOfPasswordPrompts={TRIES + 2 if login.may_ask else 0}"]
        settings.append("UserKnownHostsFile=" + " ".join(map(quoted, self.host_keys.files(login))))
        settings.append(f"AddressFamily={'inet' if has_both_families else family or login.family}")
        if self.tunnel:
            settings.append(f"ProxyCommand={literal(shlex.join(self.tunnel))}")
        self.ssh = OpenSsh(login, settings, self.command)
        try:
            self.ssh.open()
            self._answer_all()
        except BaseException as error:
            was_not_reached = isinstance(error, Unreachable) and "Connection established" not in self.ssh.log()
            self.ssh.close()
            if was_not_reached and has_both_families:
                return self.log_in("inet6")
            raise
        self.ssh.keep_reading()
        return self.ssh

    def _answer_all(self) -> None:
        self._question = self._listen()
        while asked := self._question:
            if not asked.subject:
                self._pass_on(asked)
            elif not (self._may_ask and self.secrets.prove(asked.subject, asked.family, asked.text, self._try)):
                if not asked.is_passphrase:
                    raise self._refusal()  # an empty password would count as a wrong one
                self._reply("")  # OpenSSH goes on to the next key
        if not self._is_logged_in():
            raise self._failure()

    def _try(self, secret: str) -> bool:
        """A secret was wrong if it is asked for again. With a one-time code, that shows only after the code."""
        asked = self._question
        assert asked
        self._reply(secret)
        while self._question and not self._question.subject:
            self._pass_on(self._question)
        if not (self._question or asked.is_passphrase or self._is_logged_in()):
            raise self._failure()
        return not self._question or self._question.subject != asked.subject

    def _pass_on(self, question: _Question) -> None:
        log = self.ssh.log()
        if _HOST_KEY.search(log) and "SSH2_MSG_NEWKEYS" not in log:  # nothing else is asked at this point
            self.host_keys.admit(self.login, self._offered())
            self._reply("yes")
            return
        text = f"{self.login.host} asks: {question.text} "
        answer = self.secrets.ask_once(text, question.is_secret) if self._may_ask else None
        if answer is None:
            raise self._refusal(f"The login got no answer to: {question.text}")
        self._reply(answer)

    def _reply(self, answer: str) -> None:
        self.ssh.type(answer)
        self._question = self._listen(echo=answer)

    def _listen(self, echo: str = "") -> _Question | None:
        """The next question, or None when the login is over."""
        seen, changed, shown = ("", ""), time.monotonic(), ""
        while not (self.ssh.has_ended or self._is_logged_in() or self.abandoned.wait(_LOOK_SECONDS)):
            log, said = self.ssh.log(), self.ssh.said().removeprefix(f"{echo}\r\n")
            if _HOST_KEY.search(log):
                self.on_answer()
            if (log, said) != seen:
                seen, changed = (log, said), time.monotonic()
            pause = time.monotonic() - changed
            news = said.removeprefix(shown).replace("\r\n", "\n").strip()
            is_prompt = self.ssh.hides_input or re.search(r"[:?>)\]] *\Z", said)
            is_unfinished = pause > _NOTICE_SECONDS and not said.endswith("\n")
            if news and ((is_prompt and pause > _PROMPT_SECONDS) or (is_unfinished and self._may_ask)):
                return self._understand(news, is_from_host="SSH2_MSG_NEWKEYS" in log)
            if news and pause > _NOTICE_SECONDS:
                self.secrets.show(f"{self.login.host} says: {news}")
                shown = said
            own_limit = None if "Connection established" in log else self.login.timeout
            if pause > (ANSWER_SECONDS if shown and self._may_ask else own_limit or config.LOGIN_SECONDS):
                raise self.login.unreachable("no answer while logging in")
        if self.abandoned.is_set():
            raise self.login.unreachable("it answered too late")
        return None

    def _understand(self, text: str, is_from_host: bool) -> _Question:
        last_line = text.splitlines()[-1].strip()
        if not self.ssh.hides_input:
            return _Question(text, is_secret=False)
        # OpenSSH marks the prompts that a server has worded. Such a one never gets a key's passphrase.
        if (key := _PASSPHRASE.fullmatch(last_line)) and not re.search(r"\(.+@.+\) ", text):
            return _Question(f"Passphrase for {key[1]}: ", True, key[1], key[1], is_passphrase=True)
        if _PASSWORD.search(last_line) and is_from_host:
            family = self.login.user if self.command else self.login.name  # a jump host's is not sent to devices
            return _Question(f"Password for {self.login.name}: ", True, f"{self.login.name}:{self.login.port}", family)
        if _PASSWORD.search(last_line) and (whose := re.search(r"[^\s(]+@[^\s')]+", last_line)):
            return _Question(f"Password for {whose[0]}: ", True, whose[0], whose[0])  # an `ssh` in the ProxyCommand
        return _Question(text, is_secret=True)

    def _is_logged_in(self) -> bool:
        return "\ndebug1: Entering interactive session." in self.ssh.log()

    def _offered(self) -> str:
        log = self.ssh.log()
        key = _HOST_KEY.search(log)
        flaw = re.search(r"(?m)^Certificate invalid: (.*)", log)
        return (key[1] if key else "") + (f" (its certificate does not count: {flaw[1].strip()})" if flaw else "")

    def _failure(self) -> Unreachable:
        log, errors = self.ssh.log(), self.ssh.errors()
        if "SSH2_MSG_SERVICE_ACCEPT received" in log:
            return self._refusal(errors.rpartition("\n")[2])
        if "REVOKED HOST KEY" in log or "revoked by file" in log:
            return Unreachable(f"its host key {self._offered()} is revoked", "host_key_revoked", "Give it a new one.")
        if "IDENTIFICATION HAS CHANGED" in log:
            self.host_keys.refuse_if_changed(self.login, self._offered())
            cause = f"its host key has changed to {self._offered()}, so nothing was sent"
            return Unreachable(cause, "host_key_changed", f"`{self.login.by_hand}` says where the old one is recorded.")
        if "Session open refused by peer" in errors:
            errors = "its jump host cannot connect to it, or may not"
        return self.login.unreachable("\n    ".join(errors.splitlines()[-5:]) or "it closed the connection")

    def _refusal(self, reason: str = "") -> Unreachable:
        keys = dict.fromkeys(re.findall(r"(?m)^debug1: Offering public key: (.*?) ?\S+ SHA256:", self.ssh.log()))
        files = dict.fromkeys(str(path) for path in self.login.identities if path.is_file())
        tried = ", ".join(files | keys) or "nothing: there is no key file and no key in the agent"
        cause = f"{self.login.name} refused the login. Tried {tried}. {reason}"
        fix = f"Check that `{self.login.by_hand}` works."
        if not self._may_ask:
            fix += " A password or passphrase is asked for only at a terminal; `ssh-add` unlocks a key beforehand."
        return Unreachable(f"{cause.strip()}\n", "login_refused", fix)
