"""Load a member's strategy from its package."""

import contextlib
import importlib
from collections.abc import Callable

from orchestrator.domain.strategy import traits_of
from orchestrator.protocol.orders import MemberOrder
from orchestrator.runtime.host import Host
from orchestrator.runtime.pytorch_build import require_distributed
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy

# Each strategy's member.py has a `member` of this type.
MemberFactory = Callable[[Host, Membership, MemberOrder], contextlib.AbstractContextManager[Strategy]]


def strategy_for(
    host: Host, conversation: Membership, order: MemberOrder
) -> contextlib.AbstractContextManager[Strategy]:
    group = order.worker.group
    if not group or not (order.is_joint or order.vote):
        return contextlib.nullcontext(Strategy())
    if traits_of(group.strategy).is_direct:
        require_distributed(group.strategy)  # before the import, which would fail without it
    member: MemberFactory = importlib.import_module(f"orchestrator.strategies.{group.strategy}.member").member
    return member(host, conversation, order)
