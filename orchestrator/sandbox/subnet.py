"""Choose a subnet that collides with nothing on this machine, and an address in it for each device."""

import itertools
import re
import shutil
import subprocess
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network

from orchestrator.errors import DeployError, UsageError
from orchestrator.storage import short_hash

PREFIX = 22
MAX_CONTAINERS = 1000
_RESERVED = 9  # addresses at the start of a subnet, which include its gateway
# First the range set aside for network tests: no office network uses it, even one that has no route here.
POOLS = IPv4Network("198.18.0.0/15"), IPv4Network("172.24.0.0/13"), IPv4Network("10.224.0.0/12")


def host_routes() -> list[IPv4Network]:
    for name, *arguments in (("ip", "-4", "route", "show", "table", "all"), ("netstat", "-rn")):
        if program := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin"):
            return parse_routes(
                subprocess.run([program, *arguments], capture_output=True, text=True, timeout=20).stdout
            )
    return []


def parse_routes(table: str) -> list[IPv4Network]:
    """The destinations in the output of `ip route`, or of BSD's `netstat -rn`, which shortens 10.8.0.0/16 to 10.8."""
    routes = []
    for digits, length in re.findall(r"(?m)^(?:(?!default)[a-z]+ )?(\d+(?:\.\d+){0,3})(?:/(\d+))?(?!\S)", table):
        octets = digits.split(".")
        address = ".".join(octets + ["0"] * (4 - len(octets)))
        try:
            route = IPv4Network(f"{address}/{length or 8 * len(octets)}", strict=False)
        except ValueError:
            continue
        if route.prefixlen >= 8:  # a wider one is a VPN's default route
            routes.append(route)
    return routes


def choose_subnet(project: str, taken: list[IPv4Network]) -> IPv4Network:
    for pool in POOLS:
        candidates = list(pool.subnets(new_prefix=PREFIX))
        first = int(short_hash(project), 16) % len(candidates)  # so that two projects started at once choose apart
        for subnet in candidates[first:] + candidates[:first]:
            if not any(map(subnet.overlaps, taken)):
                return subnet
    raise DeployError(
        "every subnet for simulated devices is in use. Free some with `docker network prune`.", "docker_failed"
    )


def assign_addresses(subnet: IPv4Network, devices: Iterable[str], existing: dict[str, str]) -> dict[str, str]:
    """A container keeps its address, so that adding or removing a device disturbs no other."""
    devices = list(devices)
    if len({*devices, *existing}) > MAX_CONTAINERS:
        raise UsageError(f"--on docker simulates at most {MAX_CONTAINERS:,} devices. Lower the counts with --devices.")
    kept = {device: ipv4 for device, ipv4 in existing.items() if IPv4Address(ipv4) in subnet}
    used = set(kept.values())
    free = (ipv4 for ipv4 in map(str, itertools.islice(subnet.hosts(), _RESERVED, None)) if ipv4 not in used)
    return {device: kept.get(device) or next(free) for device in devices}
