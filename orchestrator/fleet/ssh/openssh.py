"""An `ssh` process with a terminal of its own, so that whatever it or its ProxyCommand asks comes to us."""

import contextlib
import os
import subprocess
import tempfile
import termios
import threading
from pathlib import Path

from orchestrator.fleet.ssh.config import Login
from orchestrator.fleet.targets.local import ProcessPipe

# They stand before the user's settings, and so win over them.
_ONLY_A_PIPE = ("ClearAllForwardings=yes", "RemoteCommand=none", "PermitLocalCommand=no", "LogLevel=DEBUG1")
# A new session takes the first terminal that it opens for its own. That is where /dev/tty then leads.
_AT_TERMINAL = 'export SSH_ASKPASS_REQUIRE=never; exec "$@" 2<>"$0"'
_KEPT_BYTES = 1 << 16
_DRAIN_SECONDS = 0.2


class OpenSsh(ProcessPipe):
    def __init__(self, login: Login, settings: list[str], command: str | None) -> None:
        """Without a `command`, it is a connection that others share through the socket `control`."""
        self._folder = tempfile.TemporaryDirectory(prefix="deploy-")
        self.control = Path(self._folder.name, "socket")
        self._log = Path(self._folder.name, "log")
        self._log.touch()
        self._near, self._far = os.openpty()
        os.set_blocking(self._near, False)
        self._said = b""
        self._lock = threading.RLock()
        self._closed = threading.Event()
        shared = ["-N", "-oControlMaster=yes", "-oControlPersist=no", "-oServerAliveInterval=30"]
        role = ["-Snone"] if command else [*shared, "-S", literal(self.control)]
        options = [f"-o{setting}" for setting in (*_ONLY_A_PIPE, *settings)]
        ssh = ["ssh", "-Tax", "-E", str(self._log), *role, *options, *login.command[1:]]
        remote = [command] if command else []
        super().__init__(["/bin/sh", "-c", _AT_TERMINAL, os.ttyname(self._far), *ssh, *remote], may_outlive=False)

    @property
    def has_ended(self) -> bool:
        return self._process is None or self._process.poll() is not None

    @property
    def hides_input(self) -> bool:
        return not termios.tcgetattr(self._far)[3] & termios.ECHO

    def log(self) -> str:
        """OpenSSH's own account of the login. A server's banner and prompts never get into it."""
        with self._lock:
            return "" if self._closed.is_set() else self._log.read_text(errors="replace")

    def said(self) -> str:
        """What its terminal has shown since the last answer."""
        with self._lock, contextlib.suppress(BlockingIOError):
            if not self._closed.is_set():
                self._said = (self._said + os.read(self._near, _KEPT_BYTES))[-_KEPT_BYTES:]
        return self._said.decode(errors="replace")

    def type(self, answer: str) -> None:
        self._said = b""
        os.write(self._near, os.fsencode(f"{answer}\n"))

    def keep_reading(self) -> None:
        """After the login, a terminal that nobody reads would fill up and stop the connection."""

        def drain() -> None:
            while not self._closed.wait(_DRAIN_SECONDS):
                self.said()

        self._said = b""
        threading.Thread(target=drain, daemon=True).start()

    def errors(self) -> str:
        for _ in range(5):  # its output may end before its last words come
            self.said()
            if not self.has_ended:
                self._closed.wait(_DRAIN_SECONDS)
        chatter = ("debug", "OpenSSH_", "Authenticated ", "Transferred: ", "Bytes per ", "Warning: Permanently ", "** ")
        lines = [*self.said().splitlines(), *self.log().splitlines()]
        return "\n".join(line for line in lines if line.strip() and not line.startswith(chatter))

    def close(self) -> None:
        with self._lock:
            if self._closed.is_set():
                return
            self._closed.set()
        os.close(self._near)  # which hangs up on its ProxyCommand too
        os.close(self._far)
        if self._process:
            self._process.terminate()
        super().close()
        self._folder.cleanup()


def open_master(login: Login) -> Path | None:
    """The socket of a connection that the user has open for sharing."""
    if login.control and login.control.exists():
        with contextlib.suppress(subprocess.SubprocessError):
            subprocess.run(["ssh", "-O", "check", *login.command[1:]], capture_output=True, timeout=10, check=True)
            return login.control
    return None


def through_master(control: Path) -> list[str]:
    """An `ssh` that makes no connection of its own, and so takes any name for the host."""
    return ["ssh", "-T", "-F", os.devnull, "-oProxyCommand=false", "-S", literal(control)]


def literal(text: str | Path) -> str:
    """For a setting in which OpenSSH fills in % tokens."""
    return str(text).replace("%", "%%")


def quoted(path: Path) -> str:
    """For a setting that is a list of paths."""
    return '"' + literal(path.absolute()).replace("\\", "\\\\").replace('"', '\\"') + '"'
