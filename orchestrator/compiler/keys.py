"""The cluster's certificates. The keys that sign them never leave the operator.

The authority signs the scraper's certificate, and an issuer for each device, which signs that device's certificate.
Routers trust only the issuers of the devices that they admit, so no other certificate gets through their handshake.
"""

import hashlib
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orchestrator.compiler import RENEWAL
from orchestrator.domain.topology import Address
from orchestrator.errors import DeployError
from orchestrator.protocol.access import SCRAPER_COMMON_NAME, common_name
from orchestrator.protocol.filenames import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from orchestrator.storage import write_private

BACKDATING = timedelta(days=30)  # a Raspberry Pi has no clock battery, and boots into the past
AUTHORITY_LIFE, DEVICE_LIFE = timedelta(days=20 * 365), timedelta(days=2 * 365)
_PEM = serialization.Encoding.PEM
_USAGES = (
    *("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement"),
    *("key_cert_sign", "crl_sign", "encipher_only", "decipher_only"),
)

Pair = tuple[ec.EllipticCurvePrivateKey, x509.Certificate]


class Keys:
    """What is missing is made in memory, and written only by `save`, so a plan changes nothing."""

    def __init__(self, folder: Path, cluster: str) -> None:
        self._folder = folder
        self._unsaved: dict[str, bytes] = {}
        self._issuers: dict[str, Pair] = {}
        self._replaced: set[str] = set()
        self._authority = self._load("authority") or self._remember("authority", _new_authority(cluster))
        self._trust = self._authority[1].public_bytes(_PEM)
        self.fingerprint = hashlib.sha256(self._trust).hexdigest()[:16]

    def replace(self, devices: Iterable[str]) -> None:
        """Give these devices new issuers, so that the certificates stored for them open no router any more."""
        self._replaced.update(devices)

    def device_files(self, device: str, address: Address) -> tuple[dict[str, bytes], float]:
        """And when they expire."""
        issuer, name = self._issuer(device, address), f"devices/{_stem(device, address)}"
        key, certificate = self._certified(name, common_name(device), _addresses(address), issuer)
        chain = certificate.public_bytes(_PEM) + issuer[1].public_bytes(_PEM)
        files = {AUTHORITY_FILE: self._trust, CERTIFICATE_FILE: chain, KEY_FILE: _pem(key)}
        return files, certificate.not_valid_after_utc.timestamp()

    def issuer_certificate(self, device: str, address: Address) -> bytes:
        """It outlasts the renewals of the device's certificate."""
        return self._issuer(device, address)[1].public_bytes(_PEM)

    def stored_issuers(self, device: str) -> list[bytes]:
        """The certificates of all the issuers that the device has had, for when its address is not known."""
        paths = sorted(self._folder.glob(f"issuers/{device}@*.pem"))
        pairs = (self._load(f"issuers/{path.stem}") for path in paths)
        return [pair[1].public_bytes(_PEM) for pair in pairs if pair]

    def save(self) -> None:
        self._certified("metrics-client", SCRAPER_COMMON_NAME, (), self._authority)
        write_private(self._folder / "ca.pem", self._trust)
        for name, content in self._unsaved.items():
            write_private(self._folder / f"{name}.pem", content)
        self._unsaved.clear()

    def _issuer(self, device: str, address: Address) -> Pair:
        name = f"issuers/{_stem(device, address)}"
        if name not in self._issuers:
            pair = None if device in self._replaced else self._load(name)
            if not pair or pair[1].issuer != self._authority[1].subject:
                pair = self._remember(name, _new_issuer(self._authority))
            self._issuers[name] = pair
        return self._issuers[name]

    def _certified(self, name: str, subject: str, addresses: tuple[str, ...], issuer: Pair) -> Pair:
        pair = self._load(name)
        if pair and pair[1].issuer == issuer[1].subject:  # noqa: SIM102
            if pair[1].not_valid_after_utc - datetime.now(UTC) > RENEWAL:
                return pair
        return self._remember(name, _new_holder(subject, addresses, issuer))

    def _remember(self, name: str, pair: Pair) -> Pair:
        self._unsaved[name] = _pem(pair[0]) + pair[1].public_bytes(_PEM)
        return pair

    def _load(self, name: str) -> Pair | None:
        path = self._folder / f"{name}.pem"
        content = self._unsaved.get(name) or (path.read_bytes() if path.exists() else None)
        if content is None:
            return None
        try:
            key = serialization.load_pem_private_key(content, None)
            assert isinstance(key, ec.EllipticCurvePrivateKey)
            return key, x509.load_pem_x509_certificate(content)
        except ValueError:
            raise DeployError(
                f"{path} is damaged. Delete it, then run `deploy up --take-over`.", "damaged_file"
            ) from None


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _addresses(address: Address) -> tuple[str, ...]:
    return tuple(dict.fromkeys([address.ipv4, address.inside]))


def _stem(device: str, address: Address) -> str:
    return f"{device}@{'+'.join(_addresses(address))}"


def _new_authority(cluster: str) -> Pair:
    # The serial number tells two authorities of one cluster name apart.
    name = x509.NameAttribute(NameOID.COMMON_NAME, cluster)
    serial = x509.NameAttribute(NameOID.SERIAL_NUMBER, secrets.token_hex(20))
    return _sign(x509.Name([name, serial]), None, may_sign=True, extensions=[])


def _new_issuer(authority: Pair) -> Pair:
    # The name is short, because a router's handshake lists those of all the issuers that it trusts.
    name = x509.NameAttribute(NameOID.COMMON_NAME, secrets.token_urlsafe(9))
    return _sign(x509.Name([name]), authority, may_sign=True, extensions=[])


def _new_holder(name: str, addresses: tuple[str, ...], issuer: Pair) -> Pair:
    """Without `addresses`, it can only dial."""
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
    extensions: list[x509.ExtensionType] = []
    if addresses:
        purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        extensions.append(x509.SubjectAlternativeName([x509.IPAddress(IPv4Address(each)) for each in addresses]))
    extensions.append(x509.ExtendedKeyUsage(purposes))
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    return _sign(subject, issuer, may_sign=False, extensions=extensions)


def _sign(subject: x509.Name, issuer: Pair | None, may_sign: bool, extensions: list[x509.ExtensionType]) -> Pair:
    """A new key and its certificate. Without an `issuer`, it signs its own."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    signer, signer_name = (issuer[0], issuer[1].subject) if issuer else (key, subject)
    usage = "key_cert_sign" if may_sign else "digital_signature"
    builder = (
        x509.CertificateBuilder(signer_name, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + (AUTHORITY_LIFE if may_sign else DEVICE_LIFE))
        .add_extension(x509.BasicConstraints(ca=may_sign, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(**{each: each == usage for each in _USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return key, builder.sign(signer, hashes.SHA256())
