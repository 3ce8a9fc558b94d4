"""The cost and speed of choosing victims, against evicting the lowest priorities first."""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import mean, median

from benchmarks import cases
from benchmarks.markdown import ms, section, table, verdict
from benchmarks.options import Options
from huddle_operator.simulate.site import Site, generated
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.admit import state_of
from huddle_placement.model.gang import Gang, Policy
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import EvictionCandidate, Snapshot
from huddle_placement.model.state import State
from huddle_placement.solver.solve import solve

_PRIORITIES = 3
_GANGS = ((16, "rack"), (32, "block"), (128, "block"), (256, ""))  # nodes, and the required level


def run(options: Options) -> str:
    layout, count, seeds = ("2x4x20", 56, range(1)) if options.quick else ("5x20x20", 700, range(100, 105))
    site = generated(layout, 8)
    policy = Policy(site.levels, preempts=True)
    rows, slowest = [], 0.0
    for pods, level in _GANGS[: 2 if options.quick else None]:
        job = replace(cases.gang(site, [cases.shape(8)] * pods, priority=_PRIORITIES), policy=policy)
        job = replace(job, together=(job.within(site.level(level)),) if level else ())
        ours, greedy, seconds, proven = [], [], [], 0
        for seed in seeds:
            room, evictable = _full(site, count, seed)
            placed = cases.placed(room, job, evictable=evictable)
            pool = EvictionPool(state_of(Snapshot(room, (), time.process_time, evictable=evictable), 0.0))
            ours.append(sum(map(pool.gpus, placed.victims)) // 1000)
            greedy.append(sum(map(pool.gpus, _lowest_first(pool, job))) // 1000)
            seconds.append(placed.seconds)
            proven += placed.cheapest_victims
        slowest = max(slowest, *seconds)
        rows.append(
            (
                *(
                    f"{pods} nodes" + (f" in one {level}" if level else ""),
                    f"{mean(ours):.0f}",
                    f"{mean(greedy):.0f}",
                ),
                *(
                    f"{1 - sum(ours) / sum(greedy):.0%}",
                    f"{proven} of {len(seeds)}",
                    ms(median(seconds)),
                    ms(max(seconds)),
                ),
            )
        )
    return section(
        "Preemption",
        f"{len(site.cluster):,} nodes ({layout}) are filled by {count} gangs of {_PRIORITIES} lower priorities, most "
        f"on neighbouring nodes and some scattered; {len(seeds)} seeds. Greedy takes the lowest priority first, "
        "and the smallest gang among equals, until the new gang fits; it then spares every victim that it can.",
        table(
            ("new gang", "GPUs evicted", "by greedy", "fewer", "proven cheapest", "median", "slowest"), rows
        ),
        f"Target, within the default time limit: {verdict(slowest <= policy.time_limit)}.",
    )


def _full(site: Site, count: int, seed: int) -> tuple[LedgerView, Mapping[str, EvictionCandidate]]:
    rng = random.Random(seed)
    nodes = [site.cluster.nodes[i].name for i in site.cluster.tree(site.levels).order.tolist()]
    for _ in range(len(nodes) // 20):
        a, b = rng.sample(range(len(nodes)), 2)
        nodes[a], nodes[b] = nodes[b], nodes[a]
    cuts = [0, *sorted(rng.sample(range(1, len(nodes)), count - 1)), len(nodes)]
    requests = cases.shape(8).requests
    claims = [Claim(n, n, requests, f"gang-{i}") for i in range(count) for n in nodes[cuts[i] : cuts[i + 1]]]
    evictable = {f"gang-{i}": EvictionCandidate(rng.randrange(_PRIORITIES)) for i in range(count)}
    return LedgerView(site.cluster).change(claims), evictable


def _lowest_first(pool: EvictionPool, gang: Gang) -> Sequence[str]:
    def fits(state: State) -> bool:
        return isinstance(solve(state, gang, first_fit=True), Placed)

    state, victims = pool.state, []
    for holder in sorted(pool.evictable, key=lambda h: (pool.evictable[h].priority, pool.gpus(h), h)):
        if fits(state):
            break
        state = state.change(remove=pool.claims[holder])
        victims.append(holder)
    for holder in victims[::-1]:
        if fits(spared := state.change(pool.claims[holder])):
            state = spared
            victims.remove(holder)
    return victims
