"""What a check says about a cluster."""

from typing import NamedTuple

OK, WARNING, PROBLEM, UNCHECKED = "ok", "warning", "problem", "unchecked"

#: The remedy for any part of the installation that is missing or out of date.
REINSTALL = "Apply this release again, with `kubectl apply -k` or `helm upgrade` (docs/upgrade.md)."


class Finding(NamedTuple):
    status: str
    message: str
    remedy: str = ""


def ok(message: str) -> Finding:
    return Finding(OK, message)


def warning(message: str, remedy: str) -> Finding:
    """Return a finding that may be intended. It leaves the exit code at 0."""
    return Finding(WARNING, message, remedy)


def problem(message: str, remedy: str) -> Finding:
    """Return a finding that keeps Huddle from working as it should."""
    return Finding(PROBLEM, message, remedy)
