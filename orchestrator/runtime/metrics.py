"""Prometheus metrics on the entity's own port, under mutual TLS, for the scraper's certificate alone."""

import contextlib
import socketserver
import ssl
from collections.abc import Callable, Iterator
from typing import Any

from orchestrator.protocol.access import SCRAPER_COMMON_NAME
from orchestrator.runtime.control import in_background
from orchestrator.runtime.host import Host, RuntimeFault

Counters = Callable[[], dict[str, dict[str, int]]]  # for each endpoint in the entity, its counters by name

_HELP = {
    "messages_received": "Messages that reached this endpoint, acknowledgements and heartbeats included",
    "bytes_received": "Bytes that reached this endpoint",
    "batches_received": "Batches that reached this endpoint, without resends",
    "batches_sent": "Batches that this endpoint sent, without resends",
}


def serve_metrics(host: Host, counters: Counters) -> None:
    tls = host.tls(ssl.PROTOCOL_TLS_SERVER)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True

        def finish_request(self, request: Any, client_address: Any) -> None:
            # The handshake runs on the connection's thread, so a silent peer holds up nobody else.
            request.settimeout(5)
            with contextlib.suppress(OSError), tls.wrap_socket(request, server_side=True) as secured:
                if _is_scraper(secured):
                    _handler(counters)(secured, client_address, self)

    try:
        in_background(Server((host.bind, host.entity.port), socketserver.BaseRequestHandler))
    except OSError as error:
        raise RuntimeFault(f"cannot listen on {host.bind}:{host.entity.port}: {error.strerror}") from None


def _is_scraper(connection: ssl.SSLSocket) -> bool:
    subject: Any = (connection.getpeercert() or {}).get("subject", ())
    return any(("commonName", SCRAPER_COMMON_NAME) in part for part in subject)


def _handler(counters: Counters) -> Any:
    # Imported at the first scrape: most entities never get one, and it would double their start-up time.
    from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
    from prometheus_client.core import CounterMetricFamily

    class Collector:
        def collect(self) -> Iterator[CounterMetricFamily]:
            now = counters()
            for name, description in _HELP.items():
                family = CounterMetricFamily(f"deploy_{name}", description, labels=["endpoint"])
                for endpoint, values in now.items():
                    family.add_metric([endpoint], values.get(name, 0))
                yield family

    registry = CollectorRegistry()
    registry.register(Collector())
    ProcessCollector(registry=registry)
    return MetricsHandler.factory(registry)
