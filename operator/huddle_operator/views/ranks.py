"""Shows which ranks of a gang are in which domain."""

from collections.abc import Sequence

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.raw import Json
from huddle_operator.report.ranks import by_domain, runs
from huddle_operator.views.terminal import Terminal
from huddle_operator.words import counted, listed
from huddle_placement.model.cluster import Tree
from huddle_placement.model.ledger import seat_claim_id


def ranks_by_claim(cache: ClusterCache) -> dict[str, int]:
    """Return the rank of each claim id. A claim has its seat's id at first, and its pod's UID once pinned."""
    seats = [(key, seat) for key, gang_state in cache.gang_states.items() for seat in gang_state.seats]
    held = {seat_claim_id(key, seat.key): seat.rank for key, seat in seats}
    return held | {seat.pod.uid: seat.rank for _, seat in seats if seat.pod}


def show_ranks(out: Terminal, tree: Tree, pods: Sequence[Json], most: int) -> None:
    """Print a row for each domain, at the finest level above the node that needs no more than `most` rows."""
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
