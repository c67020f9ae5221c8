"""A router's access list: the devices that it admits, and the entities and workers that each may stand for."""

import hashlib
from dataclasses import dataclass

SCRAPER_COMMON_NAME = "metrics client"


@dataclass(frozen=True)
class Grant:
    """A device may send as `names` and receive what is addressed to them; if `is_inverted`, to all names but those."""

    device: str
    names: tuple[str, ...]
    is_inverted: bool = False


@dataclass(frozen=True)
class AccessList:
    grants: tuple[Grant, ...]


def common_name(device: str) -> str:
    """What the device's certificate calls it. That fits X.509's 64 characters, and is never a scraper's or a host's."""
    return f"{device[:31]} {hashlib.sha256(device.encode()).hexdigest()[:32]}"
