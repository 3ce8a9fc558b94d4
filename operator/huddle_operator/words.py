"""Counts and lists for sentences."""

from collections.abc import Sequence


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def listed(words: Sequence[str], most: int = 3) -> str:
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def amount(number: float) -> str:
    """Write an amount of a resource: `8`, `0.25`, or `64Gi` for one that can only be bytes."""
    for suffix, size in (("Ti", 2**40), ("Gi", 2**30), ("Mi", 2**20)):
        if number >= size:
            return f"{round(number / size, 1):g}{suffix}"
    return f"{number:.2f}".rstrip("0").rstrip(".")
