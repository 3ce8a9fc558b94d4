"""A gang's ranks in few words, laid along the tree."""

from collections.abc import Iterable, Sequence

from huddle_operator.raw import Json
from huddle_operator.translate.wording import counted, listed
from huddle_operator.translate.world import World
from huddle_operator.views.terminal import Terminal
from huddle_placement.cluster import Tree
from huddle_placement.ledger import seat_claim_id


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


def ranks_by_claim(world: World) -> dict[str, int]:
    """A seat's claim is named for its pod once that is pinned, and for the seat until then."""
    seats = [(key, seat) for key, view in world.views.items() for seat in view.seats]
    held = {seat_claim_id(key, seat.key): seat.rank for key, seat in seats}
    return held | {seat.pod.uid: seat.rank for _, seat in seats if seat.pod}


def by_domain(tree: Tree, depth: int, pods: Sequence[Json]) -> dict[str, list[Json]]:
    """Pods with a `node`, by their domain's path. A node that has gone is a domain of its own."""
    found: dict[str, list[Json]] = {}
    for pod in pods:
        row = tree.cluster.index.get(pod["node"])
        path = f"{pod['node']} (gone)" if row is None else tree.path(depth, int(tree.domain[depth][row]))
        found.setdefault(path, []).append(pod)
    return found


def show_ranks(out: Terminal, tree: Tree, pods: Sequence[Json], most: int) -> None:
    """A row for each domain of the finest level above the node that needs at most so many rows."""
    for depth in reversed(tree.distinct[:-1] or tree.distinct):
        if len(domains := by_domain(tree, depth, pods)) <= most:
            break
    level = tree.levels[depth].name
    columns = 2 if depth == len(tree.levels) - 1 else 3
    rows = [
        (path, runs(pod["rank"] for pod in its), listed(list(dict.fromkeys(pod["node"] for pod in its)), 4))
        for path, its in list(domains.items())[:most]
    ]
    out.table((level.upper(), "RANKS", "NODES")[:columns], (row[:columns] for row in rows), indent="  ")
    if len(domains) > most:
        out.sentence(f"and {counted(len(domains) - most, f'more {level}')}; -o json lists every pod")
