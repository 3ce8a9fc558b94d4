"""What the YAML and JSON parsers return, and the limits that stop a small file from filling the memory."""

from typing import Any, NamedTuple

#: Levels of mappings and lists. The largest CRDs reach about 40.
MAX_DEPTH = 100
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"

#: Aliases may add this many bytes to a file, or ALIAS_FACTOR times its size if that is more.
ALIAS_BYTES = 32 * 2**20
ALIAS_FACTOR = 50


class Document(NamedTuple):
    line: int
    data: Any
