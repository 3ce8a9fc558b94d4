"""Where this version's manifests are, and which versions of Kubernetes they suit."""

from pathlib import Path

OLDEST_KUBERNETES = (1, 30)  # scheduling gates became generally available
TESTED_KUBERNETES = "1.34"  # the newest, which the sandbox runs unless it is told otherwise

_PACKAGED = Path(__file__).with_name("manifests")  # in a wheel
MANIFESTS = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "manifests"
