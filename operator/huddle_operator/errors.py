"""The two failures that reach a user as a sentence rather than a traceback."""


class HuddleError(Exception):
    """Something went wrong that is not the input's fault. Commands exit 1."""


class InputError(HuddleError, ValueError):
    """Bad input. The message names the object, the field and the cause. Commands exit 2."""


#: What reading an object raises when a field that no schema checks is missing or of the wrong type.
MALFORMED = (TypeError, AttributeError, KeyError, ValueError, IndexError)


def for_terminal(error: object) -> str:
    """The message, with any control characters from the input spelt out."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in str(error))
