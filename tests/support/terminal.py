"""A command at a terminal."""

import contextlib
import os
import pty
import select
import subprocess
import time

from testbed.waiting import DEADLINE_SECONDS
from tests.support.workspace import DEPLOY


class AtTerminal:
    def __init__(self, workspace, *arguments):
        self._near, far = pty.openpty()
        self.shown, ends = "", dict.fromkeys(("stdin", "stdout", "stderr"), far)
        env = os.environ | {"TERM": "xterm", "COLUMNS": "160", "LINES": "40"}
        self.process = subprocess.Popen([*DEPLOY, *arguments], cwd=workspace.folder, env=env, **ends)
        os.close(far)

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.kill()
        self.process.wait()
        os.close(self._near)

    def expect(self, text):
        start, deadline = len(self.shown), time.monotonic() + DEADLINE_SECONDS
        while text not in self.shown[start:]:
            assert self._read() and time.monotonic() < deadline, self.shown
        return self

    def type(self, line):
        os.write(self._near, f"{line}\n".encode())
        return self

    def finish(self):
        while self._read():
            pass
        return self.process.wait(DEADLINE_SECONDS)

    def _read(self):
        assert select.select([self._near], [], [], DEADLINE_SECONDS)[0], self.shown
        with contextlib.suppress(OSError):  # the other end has closed
            self.shown += (more := os.read(self._near, 1 << 16).decode(errors="replace"))
            return more
