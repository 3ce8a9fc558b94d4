"""The webhook's self-signed certificate, and how it lies in a Secret."""

import base64
import ipaddress
import secrets
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from huddle_operator.raw import Json

LIFETIME = timedelta(days=365)
#: A certificate is replaced when this much of it is left, so that a renewal can fail for weeks unharmed.
RENEW_BEFORE = timedelta(days=120)
_CLOCK_SKEW = timedelta(hours=1)
_PEM = serialization.Encoding.PEM


@dataclass(frozen=True, slots=True)
class Identity:
    certificate: x509.Certificate
    key_pem: bytes
    #: The certificate that this one replaced. It stays trusted, since a replica may still serve it.
    previous_pem: bytes = b""

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(_PEM)

    @property
    def bundle(self) -> bytes:
        """What the API server is to trust."""
        return self.pem + self.previous_pem

    @property
    def issued(self) -> datetime:
        return self.certificate.not_valid_before_utc + _CLOCK_SKEW

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    def works(self, hosts: Collection[str], now: datetime) -> bool:
        listed = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        in_date = self.certificate.not_valid_before_utc <= now < self.expires
        return in_date and all(_alternative_name(host) in listed for host in hosts)

    def is_due(self, hosts: Collection[str], now: datetime) -> bool:
        return not self.works(hosts, now) or self.expires - now < RENEW_BEFORE

    def secret_data(self) -> dict[str, str]:
        parts = {"tls.crt": self.pem, "tls.key": self.key_pem, "previous.crt": self.previous_pem}
        return {name: base64.b64encode(part).decode() for name, part in parts.items() if part}


def issue(hosts: Collection[str], now: datetime, replaces: Identity | None = None) -> Identity:
    key = ec.generate_private_key(ec.SECP256R1())
    # A name of its own, or a verifier could take the previous certificate for this one's issuer.
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"huddle-webhook-{secrets.token_hex(4)}")])
    certificate = (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_SKEW)
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, sorted(hosts))), critical=False)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    key_pem = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Identity(certificate, key_pem, replaces.pem if replaces else b"")


def from_secret(secret: Json) -> Identity | None:
    """None if the Secret is empty, or holds anything but a certificate for servers and its key."""
    try:
        data = {name: base64.b64decode(text) for name, text in (secret.get("data") or {}).items()}
        certificate = x509.load_pem_x509_certificate(data["tls.crt"])
        certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
        key = serialization.load_pem_private_key(data["tls.key"], password=None)
    except (KeyError, ValueError, TypeError, UnsupportedAlgorithm, x509.ExtensionNotFound):
        return None
    if key.public_key() != certificate.public_key():
        return None
    return Identity(certificate, data["tls.key"], data.get("previous.crt", b""))


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
