"""Runs torchrun, in a folder that outlasts releases: `launch.py ADDRESS TORCHRUN_ARGUMENTS...`."""

from __future__ import annotations

import fcntl
import os
import shutil
import socket
import struct
import sys
import time
from pathlib import Path

from torch.distributed import TCPStore, run
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

_GET_ADDRESS = 0x8915  # Linux's SIOCGIFADDR


def interface_with(address: str) -> str | None:
    """Left alone, Gloo advertises the host's name, which peers often cannot resolve."""
    names = [name for _, name in socket.if_nameindex()]
    if address.startswith("127."):
        return names[0]  # the loopback interface comes first
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        for name in names:
            try:
                answer = fcntl.ioctl(probe, _GET_ADDRESS, struct.pack("256s", name.encode()))
            except OSError:
                continue  # it has no IPv4 address
            if socket.inet_ntoa(answer[20:24]) == address:
                return name
    return None


def main(address: str, *arguments: str) -> None:
    work = Path(os.environ["DEPLOY_STATE"], "work")
    shutil.copytree(Path(__file__).with_name("code"), work, dirs_exist_ok=True)
    os.chdir(work)
    if interface := interface_with(address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    print(f"working in {work}", flush=True)
    given = run.parse_args(list(arguments))
    # The first node's torchrun would close the store while the others still wait on it at their exit.
    store = None
    if given.node_rank == 0:
        store = TCPStore(
            given.master_addr, given.master_port, is_master=True, multi_tenant=True, wait_for_workers=False
        )
    try:
        run.run(given)
        if store:
            time.sleep(1)
    except ChildFailedError as failure:  # its own page of text would bury the script's traceback
        rank, process = failure.get_first_failure()
        sys.exit(f"rank {rank} exited with status {process.exitcode}")


if __name__ == "__main__":
    main(*sys.argv[1:])
