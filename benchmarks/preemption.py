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
from huddle_placement.gang import Gang, Policy
from huddle_placement.ledger import Claim, Room
from huddle_placement.plan import Placed
from huddle_placement.queue.preemption import Occupancy
from huddle_placement.scene import Scene
from huddle_placement.snapshot import Tenant
from huddle_placement.solver.solve import solve

_PRIORITIES = 3
_GANGS = ((16, "rack"), (32, "block"), (128, "block"), (256, ""))  # nodes, and the required level


def run(options: Options) -> str:
    layout, count, seeds = ("2x4x20", 56, range(1)) if options.quick else ("5x20x20", 700, range(100, 105))
    site = generated(layout, 8)
    policy = Policy(site.levels, preempts=True)
    rows, never_more, slowest = [], True, 0.0
    for pods, level in _GANGS[: 2 if options.quick else None]:
        job = replace(cases.gang(site, [cases.shape(8)] * pods, priority=_PRIORITIES), policy=policy)
        job = replace(job, together=(job.within(site.level(level)),) if level else ())
        ours, greedy, seconds, proven = [], [], [], 0
        for seed in seeds:
            room, tenants = _full(site, count, seed)
            placed = cases.placed(room, job, tenants=tenants)
            occupancy = Occupancy(Scene(room, 0.0, time.process_time), tenants, {})
            ours.append(sum(map(occupancy.gpus, placed.victims)) // 1000)
            greedy.append(sum(map(occupancy.gpus, _lowest_first(occupancy, job))) // 1000)
            seconds.append(placed.seconds)
            proven += placed.cheapest_victims
        never_more &= all(a <= b for a, b in zip(ours, greedy, strict=True))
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
        f"Target, within the default time limit: {verdict(slowest <= policy.time_limit)}. "
        f"Target, never more GPUs than greedy: {verdict(never_more)}.",
    )


def _full(site: Site, count: int, seed: int) -> tuple[Room, Mapping[str, Tenant]]:
    rng = random.Random(seed)
    nodes = [site.cluster.nodes[i].name for i in site.cluster.tree(site.levels).order.tolist()]
    for _ in range(len(nodes) // 20):
        a, b = rng.sample(range(len(nodes)), 2)
        nodes[a], nodes[b] = nodes[b], nodes[a]
    cuts = [0, *sorted(rng.sample(range(1, len(nodes)), count - 1)), len(nodes)]
    requests = cases.shape(8).requests
    claims = [Claim(n, n, requests, f"gang-{i}") for i in range(count) for n in nodes[cuts[i] : cuts[i + 1]]]
    tenants = {f"gang-{i}": Tenant(rng.randrange(_PRIORITIES)) for i in range(count)}
    return Room(site.cluster).change(claims), tenants


def _lowest_first(occupancy: Occupancy, gang: Gang) -> Sequence[str]:
    def fits(scene: Scene) -> bool:
        return isinstance(solve(scene, gang, any_will_do=True), Placed)

    scene, victims = occupancy.scene, []
    for holder in sorted(
        occupancy.tenants, key=lambda h: (occupancy.tenants[h].priority, occupancy.gpus(h), h)
    ):
        if fits(scene):
            break
        scene = scene.change(remove=occupancy.claims[holder])
        victims.append(holder)
    for holder in victims[::-1]:
        if fits(spared := scene.change(occupancy.claims[holder])):
            scene = spared
            victims.remove(holder)
    return victims
