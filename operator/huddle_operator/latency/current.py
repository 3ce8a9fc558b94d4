"""Finds a LatencyMap's present times without a request, so the operator and `huddle plan` see the same ones.

`config_maps` are those of Huddle's own namespace, by name. Results are cached and read-only.
"""

import base64
import binascii
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from huddle_operator.api import names
from huddle_operator.api.latency import LatencyMap
from huddle_operator.errors import InputError
from huddle_operator.files.matrices import Matrix, parse_index, parse_matrix
from huddle_operator.files.text import decode
from huddle_operator.latency.stored import Stored, unpack
from huddle_operator.raw import Json


def matrix_of(latency_map: LatencyMap, config_maps: Mapping[str, Json]) -> Matrix | None:
    """Return the matrix in the spec or ConfigMap if it can be read, or else the last good data, if any."""
    with suppress(InputError):
        if written := written_matrix(latency_map, config_maps):
            return written
    stored = last_good(latency_map)
    return stored.matrix if stored else None


def written_matrix(latency_map: LatencyMap, config_maps: Mapping[str, Json]) -> Matrix | None:
    """Parse the matrix in the spec or its ConfigMap, or raise InputError. Return None for a measured source."""
    source = latency_map.spec.source
    if inline := source.inline:
        where = f"LatencyMap {latency_map.name}: spec.source.inline.matrix"
        return _parsed(inline.matrix, where, tuple(inline.names) or None)
    if not (wanted := source.config_map):
        return None
    where = f"ConfigMap {names.SYSTEM_NAMESPACE}/{wanted.name}"
    if (config_map := config_maps.get(wanted.name)) is None:
        raise InputError(f"{where} does not exist")
    index = None
    if wanted.index_key:
        index = parse_index(_entry(config_map, wanted.index_key, where), f"{where}: {wanted.index_key}")
    return _parsed(_entry(config_map, wanted.key, where), f"{where}: {wanted.key}", index)


def last_good(latency_map: LatencyMap) -> Stored | None:
    """Return the data stored in the status, unless `siteLabel` has changed and so its names mean other things."""
    stored = unpack(latency_map.status.last_good) if latency_map.status.last_good else None
    return stored if stored and stored.site_label == latency_map.spec.site_label else None


@lru_cache(maxsize=8)
def _parsed(text: str, source: str, index: tuple[str, ...] | None) -> Matrix:
    matrix = parse_matrix(text, source, index)
    matrix.micros.flags.writeable = False
    return matrix


def _entry(config_map: Json, key: str, where: str) -> str:
    """Return one entry of a ConfigMap. kubectl puts a file that is not UTF-8 under `binaryData`."""
    data, binary = (
        part if isinstance(part := config_map.get(field), dict) else {} for field in ("data", "binaryData")
    )
    if key in data:
        return str(data[key])
    if key not in binary:
        raise InputError(f"{where} has no key {key}; it has {', '.join(sorted({*data, *binary})) or 'none'}")
    try:
        return decode(base64.b64decode(str(binary[key])), f"{where}: {key}", "cp1252")
    except binascii.Error:
        raise InputError(f"{where}: {key} is not base64") from None
