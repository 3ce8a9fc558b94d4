"""Ranks in few words."""

from collections.abc import Iterable


def runs(ranks: Iterable[int], most: int = 8) -> str:
    """`0-3,8,10-11`."""
    spans: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    return ",".join(words if len(words) <= most else [*words[: most - 1], "...", words[-1]])
