"""torch.distributed among a group's members. They find each other through the routers, so no store has a port."""

import sys
from dataclasses import dataclass
from datetime import timedelta
from types import TracebackType
from typing import TYPE_CHECKING

import torch
import torch.distributed as dist

from orchestrator.domain.triggers import Progress
from orchestrator.protocol.message import Message
from orchestrator.protocol.orders import MemberOrder
from orchestrator.protocol.status import GroupStatus
from orchestrator.runtime.collective.keepalive import keep_alive, open_sockets
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.secret_text import shortened
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy

if TYPE_CHECKING:
    from torch._C._distributed_c10d import _DistributedBackendOptions

STUCK_SECONDS = 5
_BACKEND = "gloo_at_address"


@dataclass(frozen=True)
class StoreEntry(Message):
    """The payload is the value."""

    awaited_as = "the other members"
    key: str


@dataclass(frozen=True)
class Never(Message):
    """Nobody sends it, so whoever takes it waits until the phase ends."""

    awaited_as = "the end of the phase"


class RoutedStore(dist.Store):
    def __init__(self, conversation: Membership, others: list[str]) -> None:
        super().__init__()
        self._conversation, self._others = conversation, others
        self._values: dict[str, bytes] = {}

    def set(self, key: str, value: str | bytes) -> None:
        self._values[key] = value.encode() if isinstance(value, str) else bytes(value)
        for other in self._others:
            self._conversation.send(other, StoreEntry(key), self._values[key])

    def get(self, key: str) -> bytes:
        while key not in self._values:
            entry = self._conversation.take(StoreEntry)
            self._values[entry.message.key] = bytes(entry.payload)
        return self._values[key]

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)


def _gloo(arguments: "_DistributedBackendOptions", address: str) -> "dist.ProcessGroupGloo":
    """Left alone, Gloo advertises the host's name, which peers often cannot resolve."""
    options = dist.ProcessGroupGloo._Options()  # type: ignore[attr-defined]  # PyTorch's stubs lack it.
    options._devices, options._timeout = [dist.ProcessGroupGloo.create_device(hostname=address)], arguments.timeout
    return dist.ProcessGroupGloo(arguments.store, arguments.group_rank, arguments.group_size, options)


dist.Backend.register_backend(_BACKEND, _gloo, extended_api=True, devices=["cpu", "cuda"])


class DirectLinks:
    def __init__(self, host: Host, conversation: Membership, order: MemberOrder) -> None:
        name, members = order.worker.name, order.team.members
        self._conversation, self._address = conversation, host.address
        self._timeout = timedelta(seconds=order.stall_timeout)
        self.rank, self.size = members.index(name), len(members)
        self._store = RoutedStore(conversation, [member for member in members if member != name])
        self._hook = sys.excepthook
        self.uses_nccl = False

    def __enter__(self) -> "DirectLinks":
        self._conversation.grace = STUCK_SECONDS  # nothing can wake a member that waits for one that is cut off
        return self

    def connect(self, device: str) -> None:
        """NCCL if every member has a GPU of its own, else Gloo."""
        own = "" if device == "cpu" else str(torch.cuda.get_device_properties(device).uuid)
        self._store.set(f"gpu/{self.rank}", own)
        gpus = {self._store.get(f"gpu/{rank}") for rank in range(self.size)}
        self.uses_nccl = len(gpus - {b""}) == self.size and dist.is_nccl_available()
        earlier_sockets = open_sockets()
        dist.init_process_group(
            "nccl" if self.uses_nccl else _BACKEND,
            store=self._store,
            rank=self.rank,
            world_size=self.size,
            timeout=self._timeout,
            pg_options=None if self.uses_nccl else self._address,
        )
        # A member that is cut off must be named by the main server first, and TCP retries at ever longer intervals.
        keep_alive(open_sockets() - earlier_sockets, silence_seconds=2 * self._conversation.lease)
        self._conversation.status.backend = "nccl" if self.uses_nccl else "gloo"

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        sys.excepthook = self._hook  # each start wraps it once more
        is_link = isinstance(error, dist.DistError) or (
            isinstance(error, RuntimeError) and "gloo" in str(error).lower()
        )
        try:
            if is_link:  # likely only the echo of a death, which the main server can name
                cause = str(error).strip().splitlines()[0].rpartition("] ")[2]
                self._conversation.status.broken_link = shortened(cause, 300)
                self._conversation.take(Never)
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

    def begin(self) -> None:
        super().begin()
        self.show_rounds(self.participant.counts.progress)  # A resumed group may have no step left.

    def show_rounds(self, progress: Progress) -> None:
        each_way = (self.participant.counts.bytes or 0) // 2
        self.participant.conversation.status.group = GroupStatus(progress.round, each_way, each_way)

    def advance(self) -> None:
        """Members make progress together only through their steps."""
        self.check_own_optimizer()

    def create(self, name: str, initial: torch.Tensor) -> None:
        raise RuntimeFault("matrices need a server. Use the strategy parameter_server for this task.")
