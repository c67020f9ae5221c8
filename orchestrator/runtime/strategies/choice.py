"""The strategy for a worker in a phase."""

import contextlib
from collections.abc import Iterator

from orchestrator.formats.topology import Worker
from orchestrator.runtime.host import Host
from orchestrator.runtime.links.roles import Membership
from orchestrator.runtime.orders import MemberOrder
from orchestrator.runtime.strategies.alone import Alone
from orchestrator.runtime.strategies.fedavg import FederatedAveraging
from orchestrator.runtime.strategies.parameter_server import ParameterServer


@contextlib.contextmanager
def choose_strategy(host: Host, worker: Worker, phase: Membership, order: MemberOrder) -> Iterator[Alone]:
    group = worker.group
    if not group or not order.is_joint:
        yield Alone()
    elif not group.is_direct:
        yield FederatedAveraging(group) if group.strategy == "fedavg" else ParameterServer(group)
    else:
        # Most workers never need torch.distributed, and its pipelining is slow to import.
        from orchestrator.runtime.strategies.direct import DirectLinks

        with DirectLinks(phase, worker.name, list(order.team.members), host.address, order.stall_timeout) as links:
            if group.strategy == "allreduce":
                from orchestrator.runtime.strategies.allreduce import AllReduce

                yield AllReduce(links)
            else:
                from orchestrator.runtime.strategies.pipeline import Pipeline

                yield Pipeline(links, group.microbatches, order.batch_size)
