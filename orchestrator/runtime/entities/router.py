"""A router. Zenoh does the forwarding; receivers count what crossed it from the stamps on each frame."""

import logging
import threading

from orchestrator.runtime.control import serve_control
from orchestrator.runtime.host import Host
from orchestrator.runtime.links.network import link_trouble, open_session


def main(host: Host) -> None:
    session = open_session(host)
    serve_control({"health": lambda: {"waiting": link_trouble(host, session)}})
    logging.info("%s is listening on %s:%d", host.entity.name, host.bind, host.entity.port)
    threading.Event().wait()
