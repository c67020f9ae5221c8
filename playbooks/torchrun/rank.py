"""Runs a script with Gloo at one address: `rank.py ADDRESS SCRIPT ARGUMENTS...`.

GLOO_SOCKET_IFNAME can name only an interface, and Gloo then takes its first address.
"""

from __future__ import annotations

import os
import runpy
import sys
from datetime import timedelta

from torch.distributed import ProcessGroupGloo, Store


def keep_gloo_at(address: str) -> None:
    construct = ProcessGroupGloo.__init__

    def construct_at_address(group: ProcessGroupGloo, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        options = ProcessGroupGloo._Options()  # type: ignore[attr-defined]  # PyTorch's stubs lack it.
        options._devices = [ProcessGroupGloo.create_device(hostname=address)]
        options._timeout = timeout
        construct(group, store, rank, size, options)

    ProcessGroupGloo.__init__ = construct_at_address  # type: ignore[method-assign, assignment]  # It has no hook.


if __name__ == "__main__":
    keep_gloo_at(sys.argv[1])
    del sys.argv[:2]
    sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
    runpy.run_path(sys.argv[0], run_name="__main__")
