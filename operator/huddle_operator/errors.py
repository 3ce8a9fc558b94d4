"""The two failures that reach a user as a sentence rather than a traceback."""


class HuddleError(Exception):
    """Something went wrong that is not the input's fault. Commands exit 1."""


class InputError(HuddleError, ValueError):
    """Bad input. The message names the object, the field and the cause. Commands exit 2."""
