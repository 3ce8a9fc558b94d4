"""Keys and kubeconfigs that are good for one sandbox only."""

import json
from datetime import UTC, datetime
from pathlib import Path

from huddle_operator.certificates import Key, certificate_pem, key_pem, new_key, self_signed
from huddle_operator.sandbox.processes import LOOPBACK


def write_key(path: Path) -> Key:
    key = new_key()
    path.write_bytes(key_pem(key))
    return key


def write_certificate(path: Path, key: Key) -> None:
    """Write a self-signed serving certificate for loopback."""
    certificate = self_signed(key, "huddle-sandbox", (LOOPBACK, "localhost"), datetime.now(UTC))
    path.write_bytes(certificate_pem(certificate))


def write_kubeconfig(path: Path, server: str, certificate: Path, token: str) -> Path:
    name = "huddle-sandbox"
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [
            {"name": name, "cluster": {"server": server, "certificate-authority": str(certificate)}}
        ],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    path.touch(mode=0o600)
    path.write_text(json.dumps(config, indent=2))
    return path
