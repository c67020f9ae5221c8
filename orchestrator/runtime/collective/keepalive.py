"""TCP keepalives for the links of torch.distributed, which has no setting for them.

A link carries nothing while a member computes or validates. A firewall or NAT forgets such a link without a word, and
the next collective then hangs.
"""

import contextlib
import math
import os
import socket
import stat
import sys
from collections.abc import Iterable
from typing import NamedTuple

IDLE_SECONDS = 2


class OpenSocket(NamedTuple):
    descriptor: int
    inode: int  # It tells the socket from an earlier one with the same descriptor.


def open_sockets() -> set[OpenSocket]:
    found = set()
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):  # It has been closed since.
            status = os.fstat(descriptor)
            if stat.S_ISSOCK(status.st_mode):
                found.add(OpenSocket(descriptor, status.st_ino))
    return found


def keep_alive(sockets: Iterable[OpenSocket], silence_seconds: float) -> None:
    """A link whose other end is silent for so long then fails, instead of hanging."""
    options = {socket.TCP_KEEPINTVL: IDLE_SECONDS}
    if sys.platform == "darwin":
        options[socket.TCP_KEEPALIVE] = IDLE_SECONDS
        options[socket.TCP_KEEPCNT] = math.ceil(silence_seconds / IDLE_SECONDS)
    else:
        options[socket.TCP_KEEPIDLE] = IDLE_SECONDS
        options[socket.TCP_USER_TIMEOUT] = round(1000 * silence_seconds)  # also with data under way
    for each in sockets:
        # One that is not TCP, or has been closed since, needs nothing.
        with contextlib.suppress(OSError), socket.socket(fileno=os.dup(each.descriptor)) as link:
            for option, value in options.items():
                link.setsockopt(socket.IPPROTO_TCP, option, value)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
