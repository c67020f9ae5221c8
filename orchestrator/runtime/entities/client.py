"""A client imports PyTorch once and forks a process for each worker, so they share its memory but not its lock."""

import contextlib
import gc
import os
import signal
import traceback
from pathlib import Path
from typing import Any, NoReturn

import torch

from orchestrator.domain.topology import Worker
from orchestrator.runtime.control import ask, serve_control
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.metrics import serve_metrics
from orchestrator.runtime.transport.endpoint import Endpoint
from orchestrator.runtime.worker.phase_worker import PhaseWorker

ASK_SECONDS = 2.5
KILLED_CHILD = "killed-child"  # the supervisor reads it, and finds out whether memory ran out


def main(host: Host) -> None:
    sockets = {worker.name: f"worker.{worker.name}" for worker in host.entity.workers}
    # Forking is safe only before any thread or Zenoh session exists.
    gc.freeze()  # or the collector would touch, and so copy, every page that the workers share
    children = {_fork(host, worker, sockets[worker.name]): worker.name for worker in host.entity.workers}
    serve_metrics(host, lambda: _counters(sockets))
    serve_control({"health": lambda: _health(sockets)})
    pid, status = os.wait()
    code = os.waitstatus_to_exitcode(status)
    if code == -signal.SIGKILL:
        with contextlib.suppress(OSError):
            Path(KILLED_CHILD).write_text(f"its worker {children[pid]}")
    cause = f"exited with status {code}" if code >= 0 else f"was killed by signal {-code}"
    raise RuntimeFault(f"its worker {children[pid]} {cause}")


def _fork(host: Host, worker: Worker, socket: str) -> int:
    pid = os.fork()
    if not pid:
        try:
            _serve_worker(host, worker, socket)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(1)
    return pid


def _serve_worker(host: Host, worker: Worker, socket: str) -> NoReturn:
    torch.set_num_threads(host.entity.threads)
    endpoint = Endpoint(host, worker.name)
    work = PhaseWorker(host, worker, _processor(host, worker)).serve
    serve_control({"health": endpoint.health, "counters": lambda: endpoint.counters}, socket)
    endpoint.connect()
    endpoint.serve(work)


def _processor(host: Host, worker: Worker) -> str:
    """The client's workers take its GPUs in turn. Asking for them is safe only after the fork."""
    if not host.entity.cuda or worker.is_server or not torch.cuda.is_available():
        return "cpu"
    torch.backends.cudnn.deterministic = True
    index = host.entity.workers.index(worker) % torch.cuda.device_count()
    torch.cuda.set_device(index)
    return f"cuda:{index}"


def _health(sockets: dict[str, str]) -> Any:
    activities = []
    for worker, socket in sockets.items():
        try:
            health = ask(socket, "health", ASK_SECONDS)
        except TimeoutError:
            return {"stuck": f"its worker {worker} does not answer"}
        except (OSError, ValueError):
            return {"waiting": f"its worker {worker} is starting"}
        if health["waiting"]:
            return health
        activities.append(health["activity"] or "")
    return {"waiting": None, "activity": max(activities, key=len)}


def _counters(sockets: dict[str, str]) -> dict[str, dict[str, int]]:
    counters = {}
    for worker, socket in sockets.items():
        with contextlib.suppress(OSError, ValueError):
            counters[worker] = ask(socket, "counters", ASK_SECONDS)
    return counters
