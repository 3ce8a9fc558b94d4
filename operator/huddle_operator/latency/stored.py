"""The last good data of a LatencyMap, packed to fit its status.

The text is base64 of zlib of: one line of JSON, then the matrix as little-endian int32 with each byte
position in a plane of its own, which compresses far better. Later releases must still read version 1.
"""

import base64
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import orjson

from huddle_operator.api.latency import MAX_STORED_LENGTH
from huddle_operator.files.matrices import UNKNOWN, Matrix

MAX_NAMES = 2000
_VERSION = 1
_STEPS = (1, 100, 1000)  # microseconds; the finest that fits is used
_MAX_UNPACKED = 4 * MAX_NAMES**2 + 2**20


@dataclass(frozen=True, slots=True)
class Stored:
    matrix: Matrix
    site_label: str | None  # what the names mean
    measured: tuple[int, ...]  # when each row was, in seconds since 1970; 0 for never


def pack(stored: Stored) -> str | None:
    """Return the packed text, or None if it is too long. Times are rounded up, so no bound seems met wrongly."""
    micros = stored.matrix.micros
    if len(micros) > MAX_NAMES:
        return None
    for step in _STEPS:
        head = {
            "version": _VERSION,
            "siteLabel": stored.site_label,
            "names": stored.matrix.names,
            "measured": stored.measured,
            "step": step,
        }
        cells = np.where(micros == UNKNOWN, UNKNOWN, -(-micros // step)).astype("<i4")
        planes = cells.reshape(-1).view(np.uint8).reshape(-1, 4).T.tobytes()
        text = base64.b64encode(zlib.compress(orjson.dumps(head) + b"\n" + planes)).decode()
        if len(text) <= MAX_STORED_LENGTH:
            return text
    return None


@lru_cache(maxsize=4)
def unpack(text: str) -> Stored | None:
    """Return the stored data, or None if the text is damaged or comes from a later version."""
    try:
        inflater = zlib.decompressobj()
        line, _, planes = inflater.decompress(base64.b64decode(text), _MAX_UNPACKED).partition(b"\n")
        head = orjson.loads(line)
        names, measured = tuple(map(str, head["names"])), tuple(map(int, head["measured"]))
        if not inflater.eof or head["version"] != _VERSION or len(measured) != len(names):
            return None
        cells = np.frombuffer(planes, np.uint8).reshape(4, -1).T.copy().view("<i4")
        cells = cells.reshape(len(names), len(names))
        micros = np.where(cells < 0, UNKNOWN, cells.astype(np.int64) * int(head["step"]))
        micros.flags.writeable = False
        return Stored(Matrix(names, micros), head["siteLabel"], measured)
    except (ValueError, KeyError, TypeError, zlib.error):
        return None
