"""A Zenoh session that follows the comm map exactly, under mutual TLS, and can say why a link is down."""

import hashlib
import json
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import zenoh

from orchestrator.formats.filenames import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from orchestrator.runtime.host import Host, RuntimeFault

LEASE_MS = 3000
# Microseconds that a frame waits for a full link before it is dropped, to be sent again. Were it to block instead, a
# router would stall on a dead peer for longer than its other links' leases, and could lose track of those that return.
_PATIENCE = dict.fromkeys(("wait_before_drop", "max_wait_before_drop_fragments"), 400_000)


def zenoh_id(name: str) -> str:
    """Zenoh drops an id's leading zeros, so each starts with 1."""
    return "1" + hashlib.sha256(name.encode()).hexdigest()[:15]


def open_session(host: Host) -> zenoh.Session:
    """For anything but a router, this waits until one of its routers answers."""
    is_router = host.entity.kind == "router"
    key, certificate = str(host.release / KEY_FILE), str(host.release / CERTIFICATE_FILE)
    config = {
        "mode": "router" if is_router else "client",
        "listen": {"endpoints": [f"tls/{host.bind}:{host.entity.port}"] if is_router else []},
        "connect": {
            "endpoints": [f"tls/{ipv4}:{port}" for ipv4, port in host.links.values()],
            "timeout_ms": -1,
            "exit_on_failure": False,
            "retry": {"period_init_ms": 20, "period_max_ms": 500, "period_increase_factor": 1.5},
        },
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}, "delay": 0},
        "transport": {
            "shared_memory": {"enabled": False},
            "unicast": {"max_sessions": 65_536, "accept_pending": 1024, "open_timeout": LEASE_MS},
            "link": {
                "protocols": ["tls"],
                "tx": {"lease": LEASE_MS, "queue": {"congestion_control": {"drop": _PATIENCE}}},
                "tls": {
                    "root_ca_certificate": str(host.release / AUTHORITY_FILE),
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
    if is_router:
        config["id"] = zenoh_id(host.entity.name)
    try:
        return zenoh.open(zenoh.Config.from_json5(json.dumps(config)))
    except zenoh.ZError as error:
        raise RuntimeFault(f"cannot open its Zenoh session: {error}") from None


def link_trouble(host: Host, session: zenoh.Session | None) -> str | None:
    """What is wrong with the links that this entity dials, or None if all work."""
    attached = {str(router) for router in session.info.routers_zid()} if session else set()
    idle = [router for router in host.links if zenoh_id(router) not in attached]
    if not idle:
        return None
    # Zenoh says only "unable to connect", so a handshake of our own finds the cause. It also tests spare routers.
    with ThreadPoolExecutor(min(16, len(idle))) as pool:
        failures = dict(zip(idle, pool.map(lambda router: _handshake(host, router), idle), strict=True))
    for router, failure in failures.items():
        if failure:
            return "its link to {} at {}:{} is down: {}".format(router, *host.links[router], failure)
    return f"it is connecting to {idle[0]}" if host.entity.kind == "router" or not attached else None


def _handshake(host: Host, router: str) -> str | None:
    try:
        with socket.create_connection(host.links[router], timeout=1) as plain:
            host.tls(ssl.PROTOCOL_TLS_CLIENT).wrap_socket(plain, server_hostname=host.links[router][0]).close()
    except ssl.SSLCertVerificationError as error:
        return f"its certificate was refused ({error.verify_message})"
    except TimeoutError:
        return "no answer"
    except OSError as error:
        return str(error.strerror or error).lower()
    return None
