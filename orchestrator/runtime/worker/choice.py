"""The strategy for a worker in a phase."""

import contextlib
from collections.abc import Iterator

from orchestrator.domain.topology import Worker
from orchestrator.protocol.orders import MemberOrder
from orchestrator.runtime.host import Host
from orchestrator.runtime.transport.roles import Membership
from orchestrator.runtime.worker.strategy import Strategy
from orchestrator.strategies.fedavg.member import FederatedAveraging
from orchestrator.strategies.parameter_server.member import ParameterServer


@contextlib.contextmanager
def choose_strategy(host: Host, worker: Worker, phase: Membership, order: MemberOrder) -> Iterator[Strategy]:
    group = worker.group
    if not group or not order.is_joint:
        yield Strategy()
    elif not group.is_direct:
        yield FederatedAveraging(group) if group.strategy == "fedavg" else ParameterServer(group)
    else:
        # Most workers never need torch.distributed, and its pipelining is slow to import.
        from orchestrator.runtime.collective.links import DirectLinks

        with DirectLinks(phase, worker.name, list(order.team.members), host.address, order.stall_timeout) as links:
            if group.strategy == "allreduce":
                from orchestrator.strategies.allreduce.member import AllReduce

                yield AllReduce(links)
            else:
                from orchestrator.strategies.pipeline.member import Pipeline

                yield Pipeline(links, group.microbatches, order.batch_size)
