"""Load a member's strategy from its package."""

import contextlib
import importlib
from collections.abc import Callable

from orchestrator.protocol.orders import MemberOrder
from orchestrator.runtime.host import Host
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
    member: MemberFactory = importlib.import_module(f"orchestrator.strategies.{group.strategy}.member").member
    return member(host, conversation, order)
