"""Runs torchrun, in a folder that outlasts releases: `launch.py BIND_ADDRESS TORCHRUN_ARGUMENTS...`."""

from __future__ import annotations

import argparse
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
    """The interface whose first address this is."""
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


def is_own(address: str) -> bool:
    """Behind NAT it is not."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((address, 0))
        except OSError:
            return False
    return True


def direct_gloo(address: str, given: argparse.Namespace) -> None:
    """Left alone, Gloo advertises the address of the host's name, which on Debian is 127.0.1.1."""
    if "GLOO_SOCKET_IFNAME" in os.environ:
        return
    if interface := interface_with(address):
        os.environ["GLOO_SOCKET_IFNAME"] = interface
    elif is_own(address):
        given.training_script_args = [address, given.training_script, *given.training_script_args]
        given.training_script = str(Path(__file__).with_name("rank.py"))


def main(bind: str, *arguments: str) -> None:
    work = Path(os.environ["DEPLOY_STATE"], "work")
    shutil.copytree(Path(__file__).with_name("code"), work, dirs_exist_ok=True)
    os.chdir(work)
    print(f"working in {work}", flush=True)
    given = run.parse_args(list(arguments))
    direct_gloo(given.local_addr if bind == "0.0.0.0" else bind, given)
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
