"""Adds network profiles and Huddle's gate to manifests, for `huddle inject` and the webhook."""

from pathlib import Path

#: The file of each built-in profile, by the profile's name.
BUILTIN_FILES = {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.yaml"))}
SIDECAR_VERSION = "sidecarVersion"
