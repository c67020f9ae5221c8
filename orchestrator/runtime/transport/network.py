"""A Zenoh session that follows the comm map exactly, under mutual TLS."""

import base64
import hashlib
import json
import time
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path

import zenoh

from orchestrator.protocol.access import AccessList, Grant
from orchestrator.protocol.filenames import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from orchestrator.runtime.host import Host, RuntimeFault
from orchestrator.runtime.transport.access import access_control
from orchestrator.runtime.transport.admission import Admission
from orchestrator.runtime.transport.echo import serve_echoes

LEASE_MS = 3000
# A handshake takes four round trips, and each packet that is lost a second or more.
HANDSHAKE_SECONDS = 10
# A router must never be the one to give up on a handshake. If its deadline falls in the last step, the dialler is left
# with a link that is kept alive and carries nothing. A busy device can reach Zenoh's own 10 s.
ACCEPT_MS = 3_600_000
# Microseconds that a frame waits for a full link before it is dropped, to be sent again. Were it to block instead, a
# router would stall on a dead peer for longer than its other links' leases, and could lose track of those that return.
_PATIENCE = dict.fromkeys(("wait_before_drop", "max_wait_before_drop_fragments"), 400_000)
_LOGIN = "deploy"  # this is no secret: see `open_router_session`
_LOGINS_FILE = "logins"


def zenoh_id(name: str) -> str:
    """Zenoh drops an id's leading zeros, so each starts with 1."""
    return "1" + hashlib.sha256(name.encode()).hexdigest()[:15]


def handshake_seconds(host: Host) -> float:
    """How long to wait for a router that is far away, or slow.

    It accepts nobody for 0.1 s after each handshake that is broken off. If its entities gave up and dialled again
    faster than that, it would never catch up. Each may have two under way: its session's, and a diagnosis.
    """
    return max(HANDSHAKE_SECONDS, 0.3 * host.crowd)


def open_client_session(host: Host) -> zenoh.Session:
    """This waits until one of the entity's routers answers."""
    # Any other device's certificate is valid too, so one that took a router's address must get nothing.
    routers = AccessList(tuple(Grant(device, (), is_inverted=True) for device in set(host.dialled.values())))
    settings: dict[str, object] = {"access_control": access_control(routers)}
    order = deque(host.dialled)
    if len(order) < 2:
        return _open(client_config(host), settings)
    # With another router to try, a session should not wait long for one that is frozen. That only suits near routers.
    deadlines = {"transport/unicast/open_timeout": LEASE_MS, "connect/timeout_ms": 2 * LEASE_MS}
    has_been_patient = False
    while True:
        started = time.monotonic()
        try:
            return _open(client_config(host), settings | deadlines | {"connect/endpoints": _endpoints(host, order)})
        except RuntimeFault:
            if time.monotonic() - started < deadlines["connect/timeout_ms"] / 1000:  # It failed for another cause.
                raise
        deadlines = {"connect/timeout_ms": round(1000 * handshake_seconds(host))}
        if has_been_patient:
            order.rotate(-1)  # While it opens a session, Zenoh dials only the first router. Later it tries them all.
        has_been_patient = True


def open_router_session(host: Host, admission: Admission) -> zenoh.Session:
    Path(_LOGINS_FILE).write_text(f"{_LOGIN}:{_LOGIN}\n")
    settings = {
        "mode": "router",
        "id": zenoh_id(host.entity.name),
        "listen/endpoints": [f"tls/{host.bind}:{host.entity.port}"],
        "access_control": access_control(admission.access),
        # Zenoh merges a new link into the one that it has under the same id, with that one's rights, and anyone can
        # claim any id. It refuses if their logins differ, which keeps links that we accept apart from those that we
        # dial. With `max_links` above 1 it also wants both to have the same process's key, which keeps two that we
        # dial apart.
        "transport/auth/usrpwd/dictionary_file": _LOGINS_FILE,
        "transport/unicast/max_links": 2,
        "transport/unicast/accept_timeout": ACCEPT_MS,
    }
    session = _open(_config(host, admission.issuers), settings)
    serve_echoes(session)
    return session


def client_config(host: Host) -> dict[str, object]:
    return _config(host, (host.release / AUTHORITY_FILE).read_bytes())


def _config(host: Host, trusted: bytes) -> dict[str, object]:
    key = str(host.release / KEY_FILE)
    certificate = str(host.release / CERTIFICATE_FILE)
    open_timeout = round(1000 * handshake_seconds(host))
    return {
        "mode": "client",
        "listen": {"endpoints": []},
        "connect": {
            "endpoints": _endpoints(host, host.dialled),
            "timeout_ms": -1,
            "exit_on_failure": False,
            "retry": {"period_init_ms": 20, "period_max_ms": 500, "period_increase_factor": 1.5},
        },
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}, "delay": 0},
        "transport": {
            "shared_memory": {"enabled": False},
            "auth": {"usrpwd": {"user": _LOGIN, "password": _LOGIN}},
            "unicast": {"max_sessions": 65_536, "accept_pending": 1024, "open_timeout": open_timeout},
            "link": {
                "protocols": ["tls"],
                "tx": {"lease": LEASE_MS, "queue": {"congestion_control": {"drop": _PATIENCE}}},
                "tls": {
                    "root_ca_certificate_base64": base64.b64encode(trusted).decode(),
                    "listen_private_key": key,
                    "listen_certificate": certificate,
                    "connect_private_key": key,
                    "connect_certificate": certificate,
                    "enable_mtls": True,
                    "verify_name_on_connect": True,
                },
            },
        },
    }


def _endpoints(host: Host, routers: Iterable[str]) -> list[str]:
    return ["tls/{}:{}".format(*host.links[router]) for router in routers]


def _open(common: Mapping[str, object], settings: Mapping[str, object]) -> zenoh.Session:
    """`settings` go by their paths in Zenoh's configuration."""
    try:
        config = zenoh.Config.from_json5(json.dumps(common))
        for path, value in settings.items():
            config.insert_json5(path, json.dumps(value))
        return zenoh.open(config)
    except zenoh.ZError as error:
        raise RuntimeFault(f"cannot open its Zenoh session: {error}") from None
