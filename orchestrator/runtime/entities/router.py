"""A router. Zenoh does the forwarding; receivers count what crossed it from the stamps on each frame."""

import logging
import os
import sys
import threading
from typing import NoReturn

from orchestrator.protocol.health import Health
from orchestrator.runtime.control import serve_control
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.transport.admission import Admission
from orchestrator.runtime.transport.diagnosis import Diagnosis
from orchestrator.runtime.transport.network import open_router_session

LOOK_SECONDS = 1  # a device that goes back to its previous release by itself tells nobody


def main(host: Host) -> NoReturn:
    admission = Admission.current(host) or Admission.read(host.release, host.entity.name)
    if not admission:
        raise RuntimeFault(f"its access list in {host.release} is missing or damaged. Run `deploy up`.")
    session = open_router_session(host, admission)
    diagnosis = Diagnosis(host)
    outdated = threading.Event()

    def is_outdated() -> bool:
        if Admission.current(host) not in (None, admission):
            outdated.set()
        return outdated.is_set()

    def health() -> Health:
        return {"waiting": "it is loading a new access list" if is_outdated() else diagnosis.trouble(session)}

    serve_control({"health": health})
    logging.info("%s is listening on %s:%d", host.entity.name, host.bind, host.entity.port)
    while not is_outdated():
        outdated.wait(LOOK_SECONDS)
    # Zenoh reads access rules only as a session opens, and closing one waits for frozen peers. This ends every link at
    # once. Those still admitted dial again, and resend what was in flight.
    logging.info("%s is loading a new access list", host.entity.name)
    os.execv(sys.executable, sys.orig_argv)
