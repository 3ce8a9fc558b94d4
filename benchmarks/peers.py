"""One gang on a partly full cluster: Huddle, Kueue's rule, the GKE script and topology-blind packing."""

import json
from collections import defaultdict
from statistics import mean, median
from typing import Any

from benchmarks import cases, gke, planners
from benchmarks.markdown import ms, section, skipped, table, verdict
from benchmarks.options import Options
from huddle_operator.files.traces import Host
from huddle_operator.simulate import kueue
from huddle_operator.simulate.site import Site, of_hosts

TITLE = "Best placement of one gang"
FILE = "peer-placements.jsonl"
_KUEUE = "Kueue's rule"
_TIMED = (256, 5120)  # pods and nodes of the cases that speeds are compared on
_MOST_GKE_PODS = 256  # beyond this the script takes several seconds a case

Spread = tuple[int, ...]


def run(options: Options) -> str:
    if not (path := options.file(FILE)):
        return skipped(TITLE, FILE)
    records = [json.loads(line) for line in path.read_text().splitlines()][:: 20 if options.quick else 1]
    script = gke.Script(options.gke_script) if options.gke_script else None
    spreads: dict[str, list[Spread]] = {"Huddle": [], _KUEUE: [], "GKE script": [], "blind": []}
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    proven, gke_agrees = 0, []
    for record in records:
        site, busy = _site(record["tree"])
        room, pods = cases.occupied(site, busy), record["pods"]
        cold, warm = cases.cold_and_warm(room, cases.gang(site, [cases.shape(8)] * pods))
        proven += cold.optimal
        tree, room_for = room.cluster.tree(site.levels), room.room_for(cases.shape(8).requests)
        spreads["Huddle"].append(cold.spread[:2])
        for name, rule in ((_KUEUE, kueue.place), ("blind", planners.blind)):
            spreads[name].append(planners.spread_of(tree, rule(tree, room_for, pods) or {})[:2])
        spreads["GKE script"].append(tuple(record["gke"]))
        times = {"cold": cold.seconds, "warm": warm.seconds}
        if script and pods <= _MOST_GKE_PODS:
            counts, times["gke"] = script.place(tree, room_for, pods)
            spreads["GKE script"][-1] = planners.spread_of(tree, counts)[:2]
            gke_agrees.append(spreads["GKE script"][-1] == tuple(record["gke"]))
        for name, taken in times.items() if (pods, len(site.cluster)) == _TIMED else ():
            seconds[name].append(taken)

    total = len(records)
    exact = _matches(spreads["Huddle"], records, "optimum")
    return section(
        TITLE,
        f"{total} partly full clusters (the Lingjun tree and an even one of 5,120 nodes), each with one gang "
        "of 8 to 1,024 whole-node pods. The optimum, fewest blocks and then fewest racks, is recorded with "
        "each case from a separate exact program. Blind packing fills nodes with no regard to the network.",
        table(
            ("rule", "best placement found", "racks over the optimum, mean", "cases with a block too many"),
            (_row(name, found, records) for name, found in spreads.items()),
        ),
        f"Huddle proves its placement optimal in {proven} of {total} cases. "
        f"Target, the proven optimum in every case: {verdict(exact == proven == total)}.",
        "Kueue's rule is written here from its description, with the rack as the preferred level. It gives "
        f"what Kueue's own code gave in {_matches(spreads[_KUEUE], records, 'kueue')} of {total} cases. "
        + _about_gke(gke_agrees),
        *(_speeds(seconds) if seconds else ()),
    )


def _site(tree: list[list[str]]) -> tuple[Site, dict[str, int]]:
    """A case's tree has a string for each rack, with 1 for each free node."""
    hosts, busy = [], {}
    for b, racks in enumerate(tree):
        for r, rack in enumerate(racks):
            for n, free in enumerate(rack):
                hosts.append(Host(f"b{b:03}-r{r:03}-n{n:03}", (f"b{b:03}", f"r{r:03}")))
                if free != "1":
                    busy[hosts[-1].name] = 8
    return of_hosts(("block", "rack"), hosts, 8), busy


def _matches(spreads: list[Spread], records: list[dict[str, Any]], column: str) -> int:
    return sum(spread == tuple(record[column]) for spread, record in zip(spreads, records, strict=True))


def _row(name: str, spreads: list[Spread], records: list[dict[str, Any]]) -> tuple[object, ...]:
    pairs = [(spread, record["optimum"]) for spread, record in zip(spreads, records, strict=True)]
    return (
        name,
        f"{_matches(spreads, records, 'optimum')} of {len(records)}",
        f"{mean(got[1] / best[1] - 1 for got, best in pairs):+.0%}",
        sum(got[0] > best[0] for got, best in pairs),
    )


def _about_gke(agrees: list[bool]) -> str:
    if not agrees:
        return "The GKE script was not run (`--gke-script`), so its results are the recorded ones."
    return (
        f"The GKE script's own function is run on the {len(agrees)} cases of up to {_MOST_GKE_PODS} pods, "
        f"and gives the recorded result in {sum(agrees)}; the larger cases use the recorded result."
    )


def _speeds(seconds: dict[str, list[float]]) -> list[str]:
    medians = {name: median(times) for name, times in seconds.items()}
    script = medians.pop("gke", None)
    rows = [(f"Huddle, {n}", ms(t), f"{script / t:.0f}" if script else "") for n, t in medians.items()]
    parts = [
        f"Time for 256 pods on 5,120 nodes, the median of {len(seconds['cold'])} cases. Huddle's is "
        "`solveSeconds`; cold and warm are explained under speed and growth. The script's is its assignment "
        "function alone, given nodes already sorted.",
        table(
            ("", "time", "times faster than the script"),
            [*rows, ("GKE script", ms(script), "1")] if script else rows,
        ),
    ]
    if script:
        ratio = script / medians["cold"]
        parts.append(f"Target, 20 times faster when cold: {verdict(ratio >= 20)}.")
    return parts
