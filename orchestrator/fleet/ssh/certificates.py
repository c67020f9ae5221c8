"""OpenSSH's certificates."""

import base64
import fnmatch
import time

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

SUFFIX = "-cert-v01@openssh.com"


def _load(blob: bytes) -> serialization.SSHCertificate:
    kind = blob[4 : 4 + int.from_bytes(blob[:4])]
    found = serialization.load_ssh_public_identity(kind + b" " + base64.b64encode(blob))
    if not isinstance(found, serialization.SSHCertificate):
        raise ValueError("it is a plain key")
    return found


def _blob(key: serialization.SSHCertPublicKeyTypes) -> bytes:
    line = key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    return base64.b64decode(line.split()[1])


def certified_key(blob: bytes) -> bytes | None:
    try:
        return _blob(_load(blob).public_key())
    except (ValueError, UnsupportedAlgorithm):
        return None


def inspect_certificate(blob: bytes, host: str) -> tuple[bytes, str | None]:
    """The key that signed it, and why it does not vouch for `host`, if it does not."""
    try:
        certificate = _load(blob)
        certificate.verify_cert_signature()
    except (ValueError, UnsupportedAlgorithm, InvalidSignature):
        return b"", "is not validly signed"
    names = [name.decode(errors="replace").lower() for name in certificate.valid_principals]
    flaw = None
    if certificate.type != serialization.SSHCertificateType.HOST or certificate.critical_options:
        flaw = "is not a host's"
    elif not certificate.valid_after <= time.time() < certificate.valid_before:
        flaw = "has expired, or is not valid yet"
    elif names and not any(fnmatch.fnmatchcase(host.lower(), name) for name in names):
        flaw = f"is for {', '.join(names[:5])}"
    return _blob(certificate.signature_key()), flaw
