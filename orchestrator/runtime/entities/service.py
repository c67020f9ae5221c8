"""How every entity but a router or a client comes up."""

import os
from collections.abc import Callable

from orchestrator.runtime.control import serve_control
from orchestrator.runtime.host import Host
from orchestrator.runtime.metrics import MetricsPort
from orchestrator.runtime.transport.endpoint import Endpoint


def bring_up(host: Host, endpoint: Endpoint, **operations: Callable[..., object]) -> None:
    MetricsPort(host, lambda: {endpoint.name: endpoint.counters}, os.getpid()).serve_in_background()
    serve_control({"health": endpoint.health, **operations}, lengthy=operations)
    endpoint.connect()
