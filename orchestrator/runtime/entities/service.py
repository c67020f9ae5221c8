"""How every entity but a router or a client comes up."""

from collections.abc import Callable
from typing import Any

from orchestrator.runtime.control import serve_control
from orchestrator.runtime.host import Host
from orchestrator.runtime.metrics import serve_metrics
from orchestrator.runtime.transport.endpoint import Endpoint


def bring_up(host: Host, endpoint: Endpoint, **operations: Callable[..., Any]) -> None:
    serve_metrics(host, lambda: {endpoint.name: endpoint.counters})
    serve_control({"health": endpoint.health, **operations})
    endpoint.connect()
