"""torch.distributed among a group's members. They find each other through the routers, so no store has a port."""

import sys
from datetime import timedelta
from types import TracebackType
from typing import Any

import torch
import torch.distributed as dist

from orchestrator.runtime.host import RuntimeFault
from orchestrator.runtime.transport import untyped
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy

STUCK_SECONDS = 5
_BACKEND = "gloo_at_address"


class RoutedStore(dist.Store):  # type: ignore[misc]
    def __init__(self, phase: Membership, others: list[str]) -> None:
        super().__init__()
        self._phase, self._others = phase, others
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: str | bytes) -> None:
        self._values[key] = value.encode() if isinstance(value, str) else bytes(value)
        for other in self._others:
            untyped.send(self._phase, other, "store", self._values[key], key=key)

    def get(self, key: str) -> bytes:
        while key not in self._values:
            _, fields, value = untyped.take(self._phase, "store")
            self._values[fields["key"]] = bytes(value)
        return self._values[key]

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


def _gloo(arguments: Any, address: str) -> Any:
    """Left alone, Gloo advertises the host's name, which peers often cannot resolve."""
    options = dist.ProcessGroupGloo._Options()
    options._devices, options._timeout = [dist.ProcessGroupGloo.create_device(hostname=address)], arguments.timeout
    return dist.ProcessGroupGloo(arguments.store, arguments.group_rank, arguments.group_size, options)


dist.Backend.register_backend(_BACKEND, _gloo, extended_api=True, devices=["cpu", "cuda"])


class DirectLinks:
    def __init__(self, phase: Membership, name: str, members: list[str], address: str, seconds: float) -> None:
        self._phase, self._address, self._timeout = phase, address, timedelta(seconds=seconds)
        self.rank, self.size = members.index(name), len(members)
        self._store = RoutedStore(phase, [member for member in members if member != name])
        self._hook = sys.excepthook
        self.uses_nccl = False

    def __enter__(self) -> "DirectLinks":
        self._phase.grace = STUCK_SECONDS  # nothing can wake a member that waits for one that is cut off
        return self

    def connect(self, device: str) -> None:
        """NCCL if every member has a GPU of its own, else Gloo."""
        own = "" if device == "cpu" else str(torch.cuda.get_device_properties(device).uuid)
        self._store.set(f"gpu/{self.rank}", own)
        gpus = {self._store.get(f"gpu/{rank}") for rank in range(self.size)}
        self.uses_nccl = len(gpus - {b""}) == self.size and dist.is_nccl_available()
        backend = {"backend": "nccl"} if self.uses_nccl else {"backend": _BACKEND, "pg_options": self._address}
        dist.init_process_group(
            store=self._store, rank=self.rank, world_size=self.size, timeout=self._timeout, **backend
        )
        self._phase.status.untyped["backend"] = "nccl" if self.uses_nccl else "gloo"

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        sys.excepthook = self._hook  # each start wraps it once more
        is_link = isinstance(error, dist.DistError) or (
            isinstance(error, RuntimeError) and "gloo" in str(error).lower()
        )
        try:
            if is_link:  # likely only the echo of a death, which the main server can name
                self._phase.status.broken_link = str(error).strip().splitlines()[0].rpartition("] ")[2][:300]
                untyped.take(self._phase, "end of the phase")
        finally:
            if dist.is_initialized():
                dist.destroy_process_group()


class CollectiveStrategy(Strategy):
    allows_own_optimizer = False

    def __init__(self, links: DirectLinks) -> None:
        super().__init__()
        self.links = links

    def processor(self, offered: str) -> str:
        self.links.connect(offered)
        return super().processor(offered)

    def advance(self) -> None:
        """Members come to the same moments only through their steps."""
        self.check_own_optimizer()

    def create(self, name: str, initial: torch.Tensor) -> None:
        raise RuntimeFault("matrices need a server. Use the strategy parameter_server for this task.")
