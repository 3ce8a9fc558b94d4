"""A gang's ranks in few words, laid along the tree."""

from collections.abc import Iterable, Sequence

from huddle_operator.raw import Json
from huddle_placement.model.cluster import Tree


def runs(ranks: Iterable[int], most: int = 8) -> str:
    """Write ranks as ranges, such as `0-3,8,10-11`. With more than `most` ranges, the middle is left out."""
    spans: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    words = [str(first) if first == last else f"{first}-{last}" for first, last in spans]
    return ",".join(words if len(words) <= most else [*words[: most - 1], "...", words[-1]])


def by_domain(tree: Tree, depth: int, pods: Sequence[Json]) -> dict[str, list[Json]]:
    """Group pods, which each have a `node`, by their domain's path. A node that has gone is a domain of its own."""
    found: dict[str, list[Json]] = {}
    for pod in pods:
        row = tree.cluster.index.get(pod["node"])
        path = f"{pod['node']} (gone)" if row is None else tree.path(depth, int(tree.domain[depth][row]))
        found.setdefault(path, []).append(pod)
    return found
