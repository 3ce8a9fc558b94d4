"""The webhook's self-signed certificate, and how it is stored in a Secret."""

import base64
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from huddle_operator import certificates
from huddle_operator.raw import Json

#: A certificate is replaced when this much of it is left, so a renewal can fail for weeks and do no harm.
RENEW_BEFORE = timedelta(days=120)


@dataclass(frozen=True, slots=True)
class Identity:
    certificate: x509.Certificate
    key_pem: bytes
    #: The certificate that this one replaced. It stays trusted, since a replica may still serve it.
    previous_pem: bytes = b""

    @property
    def pem(self) -> bytes:
        return certificates.certificate_pem(self.certificate)

    @property
    def bundle(self) -> bytes:
        """The certificates that the API server must trust."""
        return self.pem + self.previous_pem

    @property
    def issued(self) -> datetime:
        return self.certificate.not_valid_before_utc + certificates.CLOCK_SKEW

    @property
    def expires(self) -> datetime:
        return self.certificate.not_valid_after_utc

    def works(self, hosts: Collection[str], now: datetime) -> bool:
        listed = self.certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        in_date = self.certificate.not_valid_before_utc <= now < self.expires
        return in_date and all(certificates.alternative_name(host) in listed for host in hosts)

    def is_due(self, hosts: Collection[str], now: datetime) -> bool:
        return not self.works(hosts, now) or self.expires - now < RENEW_BEFORE

    def secret_data(self) -> dict[str, str]:
        parts = {"tls.crt": self.pem, "tls.key": self.key_pem, "previous.crt": self.previous_pem}
        return {name: base64.b64encode(part).decode() for name, part in parts.items() if part}


def issue(hosts: Collection[str], now: datetime, replaces: Identity | None = None) -> Identity:
    key = certificates.new_key()
    certificate = certificates.self_signed(key, "huddle-webhook", hosts, now)
    return Identity(certificate, certificates.key_pem(key), replaces.pem if replaces else b"")


def from_secret(secret: Json) -> Identity | None:
    """Return the Secret's server certificate and key, or None if it holds no such pair."""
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
