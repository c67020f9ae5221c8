"""What runs in a worker's own process: its phases, and its reports to the client."""

import os
import socket
import threading
import time
from typing import NoReturn

import torch

from orchestrator.domain.topology import Worker
from orchestrator.protocol.health import Health
from orchestrator.runtime.client.memory import MemoryKeeper
from orchestrator.runtime.client.reports import ASK_HEALTH, HEARTBEAT_SECONDS, RETIRE, CurrentPhase, Report
from orchestrator.runtime.control import serve_control, worker_socket
from orchestrator.runtime.host import Host
from orchestrator.runtime.pytorch_build import require_usable
from orchestrator.runtime.transport.endpoint import Endpoint
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.phase_worker import PhaseWorker

IDLE_SECONDS = 1  # after this long without a phase, none is likely to follow at once
ABANDONED_SECONDS = 3  # A worker that was frozen or cut off has missed the end of its phase, and must not wait it out.


class WorkerProcess:
    def __init__(self, host: Host, worker: Worker, client: socket.socket) -> None:
        require_usable()  # The device's own PyTorch may have changed since `up` tried it.
        if host.entity.threads:
            torch.set_num_threads(host.entity.threads)
        self._client = client
        self._endpoint = Endpoint(host, worker.name)
        self._phase_worker = PhaseWorker(host, _processor(host, worker))
        self._memory = MemoryKeeper()
        self._membership: Membership | None = None
        self._is_working = False
        self._is_retiring = False
        self._changed = threading.Event()
        self._sending = threading.Lock()

    def serve(self) -> NoReturn:
        endpoint = self._endpoint
        serve_control({"counters": lambda: endpoint.counters}, worker_socket(endpoint.name))
        threading.Thread(target=self._answer_client, daemon=True).start()
        threading.Thread(target=self._follow_phases, daemon=True).start()
        endpoint.connect()
        endpoint.serve(self._work)

    def _work(self, membership: Membership) -> None:
        self._is_working = True
        self._membership = membership
        self._changed.set()
        try:
            self._memory.before_phase()
            self._phase_worker.serve(membership)
        finally:
            self._is_working = False

    def _current_phase(self) -> CurrentPhase | None:
        membership = self._membership
        if membership and (self._is_working or membership.is_open):
            return CurrentPhase(membership.number, membership.generation, membership.lease, membership.grace)
        return None

    def _answer_client(self) -> NoReturn:
        try:
            for line in self._client.makefile():
                if line.strip() == RETIRE:
                    self._is_retiring = True
                    self._changed.set()
                elif line.strip() == ASK_HEALTH:
                    self._report(self._endpoint.health())
        finally:
            os._exit(1)  # the client has gone, and no worker may outlive it

    def _follow_phases(self) -> NoReturn:
        while True:
            self._changed.wait()
            self._changed.clear()
            self._beat_until_idle()
            if self._is_retiring:
                os._exit(0)
            if not self._changed.wait(IDLE_SECONDS):
                self._memory.when_idle()

    def _beat_until_idle(self) -> None:
        """It takes two looks to be idle, because a run leaves a moment between its phases."""
        idle_looks = 0 if self._current_phase() else 2
        while idle_looks < 2:
            self._report()
            time.sleep(HEARTBEAT_SECONDS)
            membership = self._membership
            if membership and self._is_retiring and membership.silence > ABANDONED_SECONDS:
                membership.close()
            idle_looks = 0 if self._current_phase() else idle_looks + 1

    def _report(self, health: Health | None = None) -> None:
        with self._sending:
            self._client.sendall(Report(self._current_phase(), health).encode())


def _processor(host: Host, worker: Worker) -> str:
    """The client's workers take its GPUs in turn. Asking for them is safe only after the fork."""
    if not host.entity.cuda or worker.is_server or not torch.cuda.is_available():
        return "cpu"
    torch.backends.cudnn.deterministic = True
    index = host.entity.workers.index(worker) % torch.cuda.device_count()
    torch.cuda.set_device(index)
    return f"cuda:{index}"
