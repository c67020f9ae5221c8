"""A member trains as under fedavg. Only what it sends of its buffers differs."""

import contextlib
from dataclasses import replace

from orchestrator.protocol.orders import MemberOrder
from orchestrator.runtime.aggregation.round_member import RoundMember
from orchestrator.runtime.host import Host
from orchestrator.runtime.transforms.update import Update
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy


def member(host: Host, conversation: Membership, order: MemberOrder) -> contextlib.nullcontext[Strategy]:
    assert order.worker.group
    return contextlib.nullcontext(BufferedMember(order.worker.group))


class BufferedMember(RoundMember):
    def begin(self) -> None:
        super().begin()
        self.transforms.append(self._with_values)

    def _with_values(self, update: Update) -> Update:
        """A stale difference can take a running variance below zero. So what is not trained is sent as it is."""
        tensors = self.weights.tensors()
        values = {name: tensors[name].detach().to(change.dtype, copy=True) for name, change in update.changes.items()}
        return replace(update, changes=values)
