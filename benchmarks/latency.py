"""Backup room for latency-bounded pods, on measured round trips, beside the edge scheduler's online rule."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from benchmarks.markdown import section, skipped, table, verdict
from benchmarks.options import Options
from huddle_operator.files.matrices import Matrix, parse_grid, read_matrix
from huddle_operator.simulate.edge import Outcome, arrive, lower_bound, reoptimised
from huddle_placement.model.cluster import Cluster, Node
from huddle_placement.model.gang import Gang, LatencyBound, Pod, Shape
from huddle_placement.model.ledger import LedgerView
from huddle_placement.model.round_trips import RoundTrips

TITLE = "Latency bounds and backup room"
GCP, PLANETLAB = "cloud-rtt/gcp_avg_rtt_ms.csv", "netlatency/PlanetLabData_1"
GIB, NODE_GIB, TARGET, SEEDS = 2**30, 32, 0.10, 3
COLUMNS = ("edge scheduler, online", "online", "re-optimised", "together", "lower bound")
_CAUSE = (
    "A unit of room serves at most one pod of each other node in range, so few nodes share little; and online, "
    "hosts and backups are chosen before later pods are known."
)

Pairs = dict[str, tuple[str, str]]  # host and backup, by pod


class Case(NamedTuple):
    name: str
    matrix: Matrix
    nodes_a_site: int
    pods: int


@dataclass(frozen=True, slots=True)
class Draw:
    sites: dict[str, str]  # by node
    bounds: dict[str, LatencyBound]  # by pod, in order of arrival
    ranges: dict[str, list[str]]  # worked out from the matrix, without Huddle's code


def run(options: Options) -> str:
    cases = list(_cases(options))
    if not cases:
        return skipped(TITLE, GCP)
    seeds = 1 if options.quick else SEEDS
    rows, faults, missed = [], Counter[str](), []
    for case in cases:
        sums = Counter[str]()
        worst = 0.0
        for seed in range(seeds):
            sizes = _measure(case, _draw(case, seed), faults)
            sums.update(sizes)
            worst = max(worst, sizes["together"] / sizes["load"])
        shares = [f"{sums[column] / sums['load']:.1%}" for column in COLUMNS]
        label = f"{case.name}, {len(case.matrix.names) * case.nodes_a_site} nodes"
        rows.append([label, case.pods, "100%", *shares, f"{worst:.1%}"])
        if over := [c for c in COLUMNS[1:] if sums[c] >= TARGET * sums["load"]]:
            missed.append(f"{label} with {case.pods} pods ({'; '.join(over)})")
    return section(
        TITLE,
        f"Each pod asks for 1 GiB, within 100 to 160 ms of an origin; both are drawn at random. Nodes have "
        f"{NODE_GIB} GiB. The round trips are measured ones, of 20 GCP regions and 490 PlanetLab hosts; the "
        "nodes and pods on them are ours. Figures are backup room as a share of the memory of the pods that have "
        f"a backup, over {seeds} draws. A pod with only one node in range has none, "
        "and counts neither here nor in the failures below.",
        table(["matrix", "pods", "dedicated spares", *COLUMNS, "together, worst draw"], rows),
        "*Online*: Huddle plans the pods one at a time. *Re-optimised*: after one background pass, which moves "
        "no pod. *Together*: all arrive in one pass, so hosts are chosen jointly too. Each solve has the default "
        "2 s. The *lower bound* is proven for any choice of hosts and backups. The edge scheduler's rule is "
        "written from its description, and gets the same pods in the same order.",
        f"Every plan of Huddle's is checked against the matrix, and by failing each node in turn: "
        f"{faults['unplaced']} pods unplaced or without a backup that they could have, {faults['bounds']} bounds "
        f"broken, {faults['failures']} of {faults['tried']:,} failures not absorbed. "
        f"Target, none of each: {verdict(not (faults['unplaced'] or faults['bounds'] or faults['failures']))}.",
        f"Target, backup room under {TARGET:.0%} in all three of Huddle's columns: {verdict(not missed)}"
        + (f" for {', '.join(missed)}; met in every other cell. {_CAUSE}" if missed else "."),
    )


def _cases(options: Options) -> Iterator[Case]:
    if file := options.file(GCP):
        matrix = read_matrix(str(file))
        for nodes, pods in [(1, 120)] if options.quick else [(1, 120), (1, 240), (3, 120), (3, 240)]:
            yield Case("GCP", matrix, nodes, pods)
    if (file := options.file(PLANETLAB)) and not options.quick:
        grid = parse_grid(file.read_text(), file.name)
        matrix = Matrix(tuple(f"host{row}" for row in range(len(grid))), grid)
        yield from (Case("PlanetLab", matrix, 1, pods) for pods in (120, 240))


def _draw(case: Case, seed: int) -> Draw:
    rng, names, micros = random.Random(seed), case.matrix.names, case.matrix.micros
    sites = {f"{site}-{n}": site for site in names for n in range(case.nodes_a_site)}
    bounds = {
        f"pod{i:04}": LatencyBound(rng.choice(names), 1000 * rng.randint(100, 160)) for i in range(case.pods)
    }
    ranges = {}
    for pod, bound in bounds.items():
        both = np.stack([micros[names.index(bound.origin)], micros[:, names.index(bound.origin)]])
        near = {names[i] for i in np.flatnonzero(((both >= 0) & (both <= bound.microseconds)).all(axis=0))}
        ranges[pod] = [node for node, site in sites.items() if site in near]
    return Draw(sites, bounds, ranges)


def _measure(case: Case, draw: Draw, faults: Counter[str]) -> dict[str, int]:
    """In GiB, by column."""
    offered = {"memory": NODE_GIB * GIB, "pods": 110}
    room = LedgerView(Cluster(Node(node, {"site": site}, offered) for node, site in draw.sites.items()))
    maps = (RoundTrips(case.matrix.names, case.matrix.micros, "site"),)
    gangs = [
        Gang(
            pod, "edge", pod, (Pod("0", Shape((("memory", GIB), ("pods", 1)), bounds=(bound,), backup=None)),)
        )
        for pod, bound in draw.bounds.items()
    ]
    online = arrive(room, maps, [[gang] for gang in gangs])
    plans = [_pairs(each) for each in (online, reoptimised(online, maps), arrive(room, maps, [gangs]))]
    for pairs in plans:
        faults.update(_faults(draw, pairs))
    sizes = [*map(_room, (_original(draw), *plans)), lower_bound(online, maps) // GIB]
    return dict(zip(COLUMNS, sizes, strict=True)) | {"load": online.load // GIB}


def _pairs(outcome: Outcome) -> Pairs:
    return {r.gang.key: (r.claim.node, r.claim.backup) for r in outcome.monitored}


def _room(pairs: Pairs) -> int:
    sizes = Counter[str]()
    for (_, backup), pods in Counter(pair for pair in pairs.values() if pair[1]).items():
        sizes[backup] = max(sizes[backup], pods)
    return sizes.total()


def _faults(draw: Draw, pairs: Pairs) -> dict[str, int]:
    def absorbed(failed: str) -> bool:
        after = Counter(backup if host == failed else host for host, backup in pairs.values())
        return failed not in after and all(pods <= NODE_GIB for node, pods in after.items() if node)

    return {
        "unplaced": sum(
            pod not in pairs or (len(near) > 1 and not pairs[pod][1]) for pod, near in draw.ranges.items()
        ),
        "bounds": sum(node not in draw.ranges[pod] for pod, pair in pairs.items() for node in pair if node),
        "failures": sum(not absorbed(node) for node in draw.sites),
        "tried": len(draw.sites),
    }


def _original(draw: Draw) -> Pairs:
    """The edge scheduler's online rule, for pods of one size on nodes that never fill up."""
    free = dict.fromkeys(draw.sites, NODE_GIB)
    size, sent = Counter[str](), Counter[tuple[str, str]]()
    pairs: Pairs = {}

    def freest(nodes: Sequence[str]) -> list[str]:
        return sorted((node for node in nodes if free[node]), key=lambda node: (-free[node], node))

    for pod, near in draw.ranges.items():
        host, *others = hosts = freest(near)
        placeholders = [node for node in near if size[node]]
        reusable = [(h, b) for h in hosts for b in placeholders if h != b and sent[h, b] < size[b]]
        if reusable:
            host, backup = min(
                reusable, key=lambda pair: sent[pair] > 0
            )  # first a host with no pod there yet
        elif backup := next((node for node in others if not size[node]), others[0] if others else ""):
            size[backup] += 1
            free[backup] -= 1
        free[host] -= 1
        sent[host, backup] += 1
        pairs[pod] = host, backup
    return pairs
