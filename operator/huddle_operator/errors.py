"""The failures that reach a user as a sentence rather than a traceback."""

from collections.abc import Iterator
from contextlib import contextmanager


class HuddleError(Exception):
    """Something went wrong that is not the input's fault. Commands exit 1."""


class InputError(HuddleError, ValueError):
    """Bad input. The message names the object, the field and the cause. Commands exit 2."""


#: What reading an object raises when a field that no schema checks is missing or of the wrong type.
MALFORMED = (TypeError, AttributeError, KeyError, ValueError, IndexError)


@contextmanager
def within(place: str) -> Iterator[None]:
    """Put `place` before each line of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        lines = (f"{place}: {line}" if place else line for line in str(error).splitlines())
        raise InputError("\n".join(lines)) from None


def printable(text: str) -> str:
    """Spell out control and invisible characters, as in `\\x1b`."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def for_terminal(error: object) -> str:
    """Return the error's message, with any control characters from the input spelt out."""
    return "\n".join(map(printable, str(error).split("\n")))


class NotReady(Exception):
    """A gang must wait for something else, such as a volume. `reason` and the message go into its status."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
