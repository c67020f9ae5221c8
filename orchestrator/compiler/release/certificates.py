"""Make X.509 certificates, each with a new key."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import IPv4Address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

BACKDATING = timedelta(days=30)  # A Raspberry Pi has no clock battery, and boots into the past.
AUTHORITY_LIFE = timedelta(days=20 * 365)
DEVICE_LIFE = timedelta(days=2 * 365)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True)
class Credential:
    """A private key and its certificate."""

    key: ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    @classmethod
    def from_pem(cls, content: bytes) -> "Credential":
        """Raises ValueError unless it has both."""
        key = serialization.load_pem_private_key(content, None)
        if not isinstance(key, ec.EllipticCurvePrivateKey):
            raise ValueError("the key is not on an elliptic curve")
        return cls(key, x509.load_pem_x509_certificate(content))

    @property
    def key_pem(self) -> bytes:
        return self.key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())

    @property
    def certificate_pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    def is_issued_by(self, issuer: "Credential") -> bool:
        return self.certificate.issuer == issuer.certificate.subject


def new_authority(cluster: str) -> Credential:
    # The serial number tells two authorities of one cluster name apart.
    name = x509.NameAttribute(NameOID.COMMON_NAME, cluster)
    serial = x509.NameAttribute(NameOID.SERIAL_NUMBER, secrets.token_hex(20))
    return _sign(x509.Name([name, serial]), issuer=None, may_sign=True, extensions=[])


def new_issuer(authority: Credential) -> Credential:
    # The name is short, because a router's handshake lists those of all the issuers that it trusts.
    name = x509.NameAttribute(NameOID.COMMON_NAME, secrets.token_urlsafe(9))
    return _sign(x509.Name([name]), authority, may_sign=True, extensions=[])


def new_leaf(name: str, addresses: tuple[str, ...], issuer: Credential) -> Credential:
    """One that signs no others. Without `addresses`, it can dial but not listen."""
    purposes = [ExtendedKeyUsageOID.CLIENT_AUTH]
    extensions: list[x509.ExtensionType] = []
    if addresses:
        purposes.append(ExtendedKeyUsageOID.SERVER_AUTH)
        extensions.append(x509.SubjectAlternativeName([x509.IPAddress(IPv4Address(each)) for each in addresses]))
    extensions.append(x509.ExtendedKeyUsage(purposes))
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    return _sign(subject, issuer, may_sign=False, extensions=extensions)


def _sign(
    subject: x509.Name, issuer: Credential | None, may_sign: bool, extensions: list[x509.ExtensionType]
) -> Credential:
    """A new key and its certificate. Without an `issuer`, it signs its own."""
    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.now(UTC)
    signer = issuer.key if issuer else key
    signer_name = issuer.certificate.subject if issuer else subject
    usage = x509.KeyUsage(
        digital_signature=not may_sign,
        key_cert_sign=may_sign,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder(signer_name, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATING)
        .not_valid_after(now + (AUTHORITY_LIFE if may_sign else DEVICE_LIFE))
        .add_extension(x509.BasicConstraints(ca=may_sign, path_length=None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return Credential(key, builder.sign(signer, hashes.SHA256()))
