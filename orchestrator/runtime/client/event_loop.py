"""Sockets and child processes, all served by one thread.

A fork is safe only in a process that has no other thread and has never opened a Zenoh session. So whatever needs
either happens in a child.
"""

import contextlib
import ctypes
import gc
import logging
import os
import selectors
import signal
import socket
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from orchestrator.runtime.client.channel import Channel
from orchestrator.runtime.host import RuntimeFault

_SET_PARENT_DEATH_SIGNAL = 1
_prctl = getattr(ctypes.CDLL(None), "prctl", None)  # only Linux has it


@dataclass
class Child:
    pid: int
    on_exit: Callable[[int], None]  # gets the exit status, or minus the signal's number
    is_frozen: bool = False

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)

    def end_at_thaw(self) -> None:
        """A frozen process gets this signal as it is thawed, before it can do anything else."""
        os.kill(self.pid, signal.SIGTERM)


class EventLoop:
    def __init__(self) -> None:
        self._selector = selectors.PollSelector()  # unlike epoll, it shares nothing with a child
        self._sockets: set[socket.socket] = set()
        self._children: dict[int, Child] = {}
        wakeup, self._waker = socket.socketpair()
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.watch(wakeup, lambda: self._reap(wakeup))

    def watch(self, connection: socket.socket, on_readable: Callable[[], None]) -> None:
        self._sockets.add(connection)
        self._selector.register(connection, selectors.EVENT_READ, on_readable)

    def watch_lines(self, connection: socket.socket, on_line: Callable[[str], None]) -> Channel:
        channel = Channel(connection)

        def read() -> None:
            for line in channel.receive():
                on_line(line)
            if channel.has_ended:
                self.close(connection)

        self.watch(connection, read)
        return channel

    def close(self, connection: socket.socket) -> None:
        if connection in self._sockets:
            self._sockets.remove(connection)
            self._selector.unregister(connection)
        connection.close()

    def wait(self, seconds: float) -> None:
        """Wait at most that long for something to happen, and handle it."""
        for key, _ in self._selector.select(max(0.0, seconds)):
            if key.fileobj in self._sockets:  # an earlier handler may have closed it
                key.data()

    def fork(self, work: Callable[[], None], on_exit: Callable[[int], None]) -> Child:
        gc.freeze()  # or the collectors would touch, and so copy, every page that the processes share
        parent = os.getpid()
        pid = os.fork()
        if pid == 0:
            self._run_child(work, parent)
        self._children[pid] = Child(pid, on_exit)
        return self._children[pid]

    def fork_with_channel(
        self, work: Callable[[socket.socket], None], on_line: Callable[[str], None], on_exit: Callable[[int], None]
    ) -> tuple[Child, Channel]:
        """`work` gets the child's end of the channel."""
        ours, theirs = socket.socketpair()
        channel = self.watch_lines(ours, on_line)

        def close_and_report(code: int) -> None:
            self.close(ours)
            on_exit(code)

        with theirs:  # if the fork fails, that ends the channel too
            return self.fork(lambda: work(theirs), close_and_report), channel

    def _run_child(self, work: Callable[[], None], parent: int) -> NoReturn:
        code = 1
        try:
            self._leave(parent)
            work()
            code = 0
        except RuntimeFault as fault:
            logging.error("%s", fault)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(code)  # an open Zenoh session would hang or abort an orderly exit

    def _leave(self, parent: int) -> None:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for connection in (self._waker, *self._sockets):
            connection.close()
        os.setpgid(0, 0)  # so that whatever it starts can be ended with it
        if _prctl:
            _prctl(_SET_PARENT_DEATH_SIGNAL, int(signal.SIGKILL), 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)

    def _reap(self, wakeup: socket.socket) -> None:
        wakeup.recv(4096)
        while self._children:
            pid, status = os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED)
            if pid == 0:
                return
            if pid not in self._children:
                continue
            if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                self._children[pid].is_frozen = os.WIFSTOPPED(status)
                continue
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
            self._children.pop(pid).on_exit(os.waitstatus_to_exitcode(status))
