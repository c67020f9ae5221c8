"""Whom a router admits. That follows the device's current release, so `up` and `run` need not restart it."""

import json
from dataclasses import dataclass
from pathlib import Path

from orchestrator.domain.codec import from_json
from orchestrator.protocol.access import AccessList
from orchestrator.protocol.filenames import access_file, issuers_file
from orchestrator.runtime.host import Host


@dataclass(frozen=True)
class Admission:
    issuers: bytes  # one for each admitted device's certificate, in PEM
    access: AccessList

    @classmethod
    def current(cls, host: Host) -> "Admission | None":
        return cls.read(host.current_release(), host.entity.name)

    @classmethod
    def read(cls, release: Path, router: str) -> "Admission | None":
        """None if the release has no such router, or its files are damaged."""
        try:
            access = from_json(AccessList, json.loads((release / access_file(router)).read_bytes()))
            return cls((release / issuers_file(router)).read_bytes(), access)
        except (OSError, ValueError):
            return None
