"""The cluster's certificates. The keys that sign them never leave the operator.

The authority signs the scraper's certificate, and an issuer for each device, which signs that device's certificate.
Routers trust only the issuers of the devices that they admit, so no other certificate gets through their handshake.
"""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.compiler.release.certificates import Credential, new_authority, new_issuer, new_leaf
from orchestrator.compiler.release.renewal import RENEWAL
from orchestrator.domain.topology import Address
from orchestrator.errors import DeployError
from orchestrator.protocol.access import SCRAPER_COMMON_NAME, common_name
from orchestrator.protocol.filenames import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from orchestrator.storage import write_private


class Keys:
    """What is missing is made in memory, and written only by `save`, so a plan changes nothing."""

    def __init__(self, folder: Path, cluster: str) -> None:
        self._folder = folder
        self._unsaved: dict[str, bytes] = {}
        self._issuers: dict[str, Credential] = {}
        self._replaced: set[str] = set()
        self._authority = self._load("authority") or self._remember("authority", new_authority(cluster))
        self._authority_pem = self._authority.certificate_pem
        self.fingerprint = hashlib.sha256(self._authority_pem).hexdigest()[:16]

    def replace(self, devices: Iterable[str]) -> None:
        """Give these devices new issuers, so that the certificates stored for them open no router any more."""
        self._replaced.update(devices)

    def device_files(self, device: str, address: Address) -> tuple[dict[str, bytes], float]:
        """The files by their names in a release, and the time at which the device's certificate expires."""
        issuer = self._issuer(device, address)
        own = self._leaf(f"devices/{_stem(device, address)}", common_name(device), _addresses(address), issuer)
        files = {
            AUTHORITY_FILE: self._authority_pem,
            CERTIFICATE_FILE: own.certificate_pem + issuer.certificate_pem,
            KEY_FILE: own.key_pem,
        }
        return files, own.expires.timestamp()

    def issuer_certificate(self, device: str, address: Address) -> bytes:
        """It outlasts the renewals of the device's certificate."""
        return self._issuer(device, address).certificate_pem

    def stored_issuers(self, device: str) -> list[bytes]:
        """The certificates of all the issuers that the device has had, for when its address is not known."""
        paths = sorted(self._folder.glob(f"issuers/{device}@*.pem"))
        issuers = (self._load(f"issuers/{path.stem}") for path in paths)
        return [issuer.certificate_pem for issuer in issuers if issuer]

    def save(self) -> None:
        self._leaf("metrics-client", SCRAPER_COMMON_NAME, addresses=(), issuer=self._authority)
        write_private(self._folder / "ca.pem", self._authority_pem)
        for name, content in self._unsaved.items():
            write_private(self._folder / f"{name}.pem", content)
        self._unsaved.clear()

    def _issuer(self, device: str, address: Address) -> Credential:
        name = f"issuers/{_stem(device, address)}"
        if name not in self._issuers:
            issuer = None if device in self._replaced else self._load(name)
            if not issuer or not issuer.is_issued_by(self._authority):
                issuer = self._remember(name, new_issuer(self._authority))
            self._issuers[name] = issuer
        return self._issuers[name]

    def _leaf(self, name: str, subject: str, addresses: tuple[str, ...], issuer: Credential) -> Credential:
        """The stored one, unless it has another issuer or is due for renewal."""
        stored = self._load(name)
        if stored and stored.is_issued_by(issuer) and stored.expires - datetime.now(UTC) > RENEWAL:
            return stored
        return self._remember(name, new_leaf(subject, addresses, issuer))

    def _remember(self, name: str, credential: Credential) -> Credential:
        self._unsaved[name] = credential.key_pem + credential.certificate_pem
        return credential

    def _load(self, name: str) -> Credential | None:
        path = self._folder / f"{name}.pem"
        if name in self._unsaved:
            content = self._unsaved[name]
        elif path.exists():
            content = path.read_bytes()
        else:
            return None
        try:
            return Credential.from_pem(content)
        except ValueError:
            message = f"{path} is damaged. Delete it, then run `deploy up --take-over`."
            raise DeployError(message, "damaged_file") from None


def _addresses(address: Address) -> tuple[str, ...]:
    return tuple(dict.fromkeys([address.ipv4, address.inside]))


def _stem(device: str, address: Address) -> str:
    """A certificate holds for its addresses only, so they are part of its file's name."""
    return f"{device}@{'+'.join(_addresses(address))}"
