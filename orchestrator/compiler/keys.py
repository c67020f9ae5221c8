"""The cluster's certificate authority, whose key never leaves the operator, and each device's certificate."""

import hashlib
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orchestrator.compiler import RENEWAL
from orchestrator.errors import DeployError
from orchestrator.formats.filenames import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from orchestrator.formats.topology import Address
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
        self._authority = self._load("authority") or self._remember("authority", _issue(cluster, (), None))
        self._trust = self._authority[1].public_bytes(_PEM)
        self.fingerprint = hashlib.sha256(self._trust).hexdigest()[:16]

    def device_files(self, device: str, address: Address) -> tuple[dict[str, bytes], float]:
        """And when they expire."""
        addresses = tuple(dict.fromkeys([address.ipv4, address.inside]))
        key, certificate = self._certified(f"devices/{device}@{'+'.join(addresses)}", device, addresses)
        files = {AUTHORITY_FILE: self._trust, CERTIFICATE_FILE: certificate.public_bytes(_PEM), KEY_FILE: _pem(key)}
        return files, certificate.not_valid_after_utc.timestamp()

    def save(self) -> None:
        self._certified("metrics-client", "metrics client", ())
        write_private(self._folder / "ca.pem", self._trust)
        for name, content in self._unsaved.items():
            write_private(self._folder / f"{name}.pem", content)
        self._unsaved.clear()

    def _certified(self, name: str, subject: str, addresses: tuple[str, ...]) -> Pair:
        pair = self._load(name)
        if pair and pair[1].issuer == self._authority[1].subject:  # noqa: SIM102
            if pair[1].not_valid_after_utc - datetime.now(UTC) > RENEWAL:
                return pair
        return self._remember(name, _issue(subject, addresses, self._authority))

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
            raise DeployError(f"{path} is damaged. Delete it, then run `deploy up --take-over`.") from None


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def _issue(name: str, addresses: tuple[str, ...], authority: Pair | None) -> Pair:
    """Without an `authority`, the result is one."""
    key, now, serial = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), x509.random_serial_number()
    # The serial number tells two authorities of one cluster name apart.
    parts = {NameOID.COMMON_NAME: name, NameOID.SERIAL_NUMBER: f"{serial:x}"}
    subject = x509.Name([x509.NameAttribute(*part) for part in parts.items()])
    signer, issuer = (authority[0], authority[1].subject) if authority else (key, subject)
    usage = "digital_signature" if authority else "key_cert_sign"
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), serial)
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + (DEVICE_LIFE if authority else AUTHORITY_LIFE))
        .add_extension(x509.BasicConstraints(ca=authority is None, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(**{each: each == usage for each in _USAGES}), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if authority:
        purposes = [ExtendedKeyUsageOID.CLIENT_AUTH, *([ExtendedKeyUsageOID.SERVER_AUTH] if addresses else [])]
        builder = builder.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    if addresses:
        builder = builder.add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(IPv4Address(each)) for each in addresses]), critical=False
        )
    return key, builder.sign(signer, hashes.SHA256())
