"""Logging for the long-running commands: one JSON object a line on stderr, or text on a terminal."""

import logging
import sys

from pythonjsonlogger.json import JsonFormatter


def configure_logging(verbose: bool = False) -> None:
    handler = logging.StreamHandler()
    if sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%H:%M:%S"))
    else:
        fields = {"levelname": "level", "name": "logger"}
        handler.setFormatter(
            JsonFormatter(["levelname", "name", "message"], rename_fields=fields, timestamp="time")
        )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("huddle_operator").setLevel(logging.DEBUG if verbose else logging.INFO)
