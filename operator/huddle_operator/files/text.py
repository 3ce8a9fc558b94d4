"""Reads the text that a command-line argument names, whatever its encoding and line ends."""

import codecs
import io
import os
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from huddle_operator.errors import InputError

#: `kubectl get -o json` takes about 15 KB a node or pod, so this holds 5,000 nodes with 100,000 pods.
MAX_BYTES = 2 * 2**30
MANIFEST_SUFFIXES = (".json", ".yaml", ".yml")

_CHUNK = 2**20
_BYTE_ORDER_MARKS = (  # UTF-32's begins with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32", "-le"),
    (codecs.BOM_UTF32_BE, "utf-32", "-be"),
    (codecs.BOM_UTF16_LE, "utf-16", "-le"),
    (codecs.BOM_UTF16_BE, "utf-16", "-be"),
)
_NOT_TEXT = {
    b"\x1f\x8b": "is compressed; unpack it first",
    b"PK\x03\x04": "is a workbook or a zip archive; save it as text or CSV",
    b"\xd0\xcf\x11\xe0": "is a workbook; save it as CSV",
    b"\0\0\0\0": "is not a text file",
}


def name_of(source: str) -> str:
    """Return the name of a source for use in messages."""
    return "standard input" if source == "-" else source


def expand(sources: Iterable[str]) -> list[str]:
    """Replace each folder with the manifests in it, sorted by name. Subfolders are not entered."""
    found = []
    for source in sources:
        try:
            if source in ("", "-") or not Path(source).is_dir():
                found.append(source)
                continue
            inside = [
                p for p in Path(source).iterdir() if p.suffix.lower() in MANIFEST_SUFFIXES and p.is_file()
            ]
        except OSError as error:
            raise InputError(f"{source}: {error.strerror}") from None
        if not inside:
            raise InputError(f"{source}: the folder has no {', '.join(MANIFEST_SUFFIXES)} file")
        found += sorted(map(str, inside))
    return found


def read_text(source: str, *, limit: int = MAX_BYTES, fallback: str | None = None) -> str:
    """Read a file, or standard input for `-`. Text that is not Unicode is decoded as `fallback`."""
    name = name_of(source)
    try:
        if source == "-":
            return decode(_drain(sys.stdin.buffer, name, limit), name, fallback)
        with Path(source).open("rb") as stream:
            facts = os.fstat(stream.fileno())
            if not stat.S_ISREG(facts.st_mode):
                return decode(_drain(stream, name, limit), name, fallback)
            check_size(facts.st_size, name, limit)
            return decode(stream.read(), name, fallback)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
    except MemoryError:
        raise InputError(f"{name}: too large for the memory available") from None


def read_lines(source: str) -> Iterator[str]:
    """Yield the lines of a file, or of standard input for `-`, without holding them all. Each keeps its `\\n`."""
    name, number = name_of(source), 1
    try:
        piped = cast(io.RawIOBase, sys.stdin.buffer) if source == "-" else None
        with io.BufferedReader(piped or io.FileIO(source)) as stream:
            _check_is_text(start := stream.peek(), name)
            encoding = _encoding(start)
            for line in io.TextIOWrapper(stream, encoding, "surrogateescape"):
                line.encode()  # raises for an invalid byte, now that its line is known
                number += 1
                yield line.lstrip("\ufeff").removesuffix("\x1a")
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
    except UnicodeError:
        raise InputError(f"{name}:{number}: not valid {encoding.upper()}; save the file as UTF-8") from None


def check_size(size: int, name: str, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise InputError(f"{name}: larger than the limit of {limit / 2**20:,.0f} MiB")


def decode(data: bytes, name: str, fallback: str | None = None) -> str:
    _check_is_text(data, name)
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        if not fallback or encoding != "utf-8":
            line = data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise InputError(f"{name}:{line}: not valid {encoding.upper()}; save the file as UTF-8") from None
        text = data.decode(fallback, "replace")
    if (nul := text.find("\0")) >= 0:
        raise InputError(f"{name}:{line_at(text, nul)}: a NUL character; this is not text in one encoding")
    return normalize(text)


def encode(text: str, like: bytes) -> bytes:
    """Encode the text with the same encoding, byte-order mark and line ends as `like`."""
    marked = ((mark, name + order) for mark, name, order in _BYTE_ORDER_MARKS if like.startswith(mark))
    mark, encoding = next(marked, (codecs.BOM_UTF8 if like.startswith(codecs.BOM_UTF8) else b"", "utf-8"))
    if "\r\n".encode(encoding) in like:
        text = text.replace("\n", "\r\n")
    return mark + text.encode(encoding)


def normalize(text: str) -> str:
    """Make each line end `\\n`, and remove byte-order marks, even those that joining files leaves inside."""
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\x1a")


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _drain(stream: BinaryIO, name: str, limit: int) -> bytes:
    """Read a pipe to its end. A long one is kept on disk until it is known to be within the limit."""
    with tempfile.SpooledTemporaryFile(32 * _CHUNK) as spool:
        while chunk := stream.read(_CHUNK):
            if not spool.tell():
                _check_is_text(chunk, name)
            check_size(spool.tell() + len(chunk), name, limit)
            spool.write(chunk)
        spool.seek(0)
        return spool.read()


def _check_is_text(start: bytes, name: str) -> None:
    for signature, cause in _NOT_TEXT.items():
        if start.startswith(signature):
            raise InputError(f"{name}: {cause}")


def _encoding(data: bytes) -> str:
    for mark, encoding, _ in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:4096]  # in UTF-16, every other byte of ASCII text is zero
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"
