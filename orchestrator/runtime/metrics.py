"""Prometheus metrics on the entity's own port, under mutual TLS, for the scraper's certificate alone."""

import contextlib
import os
import socket
import socketserver
import ssl
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

from orchestrator.protocol.access import SCRAPER_COMMON_NAME
from orchestrator.runtime.host import Host, RuntimeFault

Counters = Callable[[], Mapping[str, Mapping[str, int]]]  # for each endpoint in the entity, its counters by name

SILENCE_SECONDS = 5
_HELP = {
    "messages_received": "Messages that reached this endpoint, acknowledgements and heartbeats included",
    "bytes_received": "Bytes that reached this endpoint",
    "batches_received": "Batches that reached this endpoint, without resends",
    "batches_sent": "Batches that this endpoint sent, without resends",
}


class MetricsPort:
    def __init__(self, host: Host, counters: Counters, pid: int) -> None:
        """The figures for processor time and memory are those of `pid`."""
        self._counters = counters
        self._pid = pid
        self._tls = host.tls(ssl.PROTOCOL_TLS_SERVER)
        try:
            self.listener = socket.create_server((host.bind, host.entity.port))
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            raise RuntimeFault(f"cannot listen on {host.bind}:{host.entity.port}: {cause}") from None

    def serve_in_background(self) -> None:
        threading.Thread(target=self._accept_forever, daemon=True).start()

    def answer(self, connection: socket.socket) -> None:
        connection.settimeout(SILENCE_SECONDS)
        with contextlib.suppress(OSError), connection, self._tls.wrap_socket(connection, server_side=True) as secured:
            if _is_scraper(secured):
                handler, peer = self._handler(), secured.getpeername()
                handler(secured, peer, socketserver.BaseServer(secured.getsockname(), handler))

    def _accept_forever(self) -> NoReturn:
        while True:
            try:
                connection, _ = self.listener.accept()
                # The handshake runs on the connection's thread, so a silent peer holds up nobody else.
                threading.Thread(target=self.answer, args=(connection,), daemon=True).start()
            except (OSError, RuntimeError):  # it is out of files or threads, for now
                time.sleep(0.1)

    def _handler(self) -> type[socketserver.BaseRequestHandler]:
        # Imported at the first scrape: most entities never get one, and it would double their start-up time.
        from prometheus_client import CollectorRegistry, MetricsHandler, ProcessCollector
        from prometheus_client.core import CounterMetricFamily

        counters = self._counters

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
        ProcessCollector(pid=lambda: self._pid, registry=registry)
        return MetricsHandler.factory(registry)


def _is_scraper(connection: ssl.SSLSocket) -> bool:
    subject = (connection.getpeercert() or {}).get("subject", ())
    return any(field == ("commonName", SCRAPER_COMMON_NAME) for part in subject for field in part)
