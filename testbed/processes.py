"""Finding the processes of a cluster on this machine."""

import contextlib

import psutil

from orchestrator.runtime.control import worker_socket


def worker_process(client, worker):
    """The child of the client's process that listens on the worker's control socket."""
    for child in client.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if any(socket.laddr == worker_socket(worker) for socket in child.net_connections("unix")):
                return child
    raise LookupError(f"the worker {worker} has no process at the moment")


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
