"""Reads the partitions that each chip offers, from the built-in table, vNPU's ConfigMap and DeviceProfiles."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from pydantic import ValidationError

from huddle_operator.api.devices import ChipSpec, DeviceProfile
from huddle_operator.errors import InputError
from huddle_operator.files.documents import parse_data
from huddle_operator.raw import Json, dig
from huddle_placement.model.cards import Template

log = logging.getLogger(__name__)

UPSTREAM_CONFIG_MAP = ("xpu", "vnpu.virtual-template.config")
UPSTREAM_KEY = "virtual-template-config.yaml"


class Chip(NamedTuple):
    cores: int
    cpus: int
    templates: tuple[Template, ...]


#: By the chip's name in capitals.
Templates = Mapping[str, Chip]


def templates_from(profiles: Iterable[DeviceProfile], config_map: Json | None) -> Templates:
    """Merge the three sources. A later one replaces a chip whole. Faults in the ConfigMap are logged and skipped."""
    specs = list(_shipped())
    if text := dig(config_map, "data", UPSTREAM_KEY):
        specs += _read(str(text), f"ConfigMap {'/'.join(UPSTREAM_CONFIG_MAP)}")
    specs += (profile.spec for profile in sorted(profiles, key=lambda profile: profile.name))
    return {
        spec.chip_name.upper(): Chip(
            spec.ai_core, spec.ai_cpu, tuple(Template(t.name, t.ai_core, t.ai_cpu) for t in spec.templates)
        )
        for spec in specs
    }


@cache
def _shipped() -> tuple[ChipSpec, ...]:
    return tuple(_read((files(__package__) / "ascend.yaml").read_text(), "ascend.yaml"))


def _read(text: str, source: str) -> Iterator[ChipSpec]:
    try:
        document = parse_data(text, source)
    except InputError as error:
        log.warning("ignoring %s", error)
        return
    entries = document.get("vnpus") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        log.warning("ignoring %s: it has no list called vnpus", source)
        return
    for position, entry in enumerate(entries):
        try:
            yield ChipSpec.model_validate(_known_fields(entry))
        except ValidationError as error:
            cause = error.errors()[0]
            field = ".".join(map(str, ("vnpus", position, *cause["loc"])))
            log.warning("ignoring a chip of %s: %s: %s", source, field, cause["msg"])


def _known_fields(entry: Any) -> Any:
    """Drop the fields of vNPU's file that Huddle does not use, and turn a numeric chip name into text."""
    if isinstance(entry, list):
        return [_known_fields(item) for item in entry]
    if not isinstance(entry, dict):
        return entry
    known = {key: entry[key] for key in ("name", "aiCore", "aiCPU") if entry.get(key) is not None}
    if entry.get("chipName") is not None:
        known.pop("name", None)
        known |= {
            "chipName": str(entry["chipName"]),
            "templates": _known_fields(entry.get("templates") or []),
        }
    return known
