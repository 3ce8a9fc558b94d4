"""Random teams and arrivals. Each history must settle, and is judged by sums that share no code with Huddle."""

import math
import random
from collections import Counter
from dataclasses import replace

from huddle_placement.model.plan import Placed
from huddle_placement.model.selectors import Requirement
from tests.placement.clusters import GPU, POLICY, RACK, nodes
from tests.placement.teams import Site, job, team

RACKS = [3, 3, 2]
POOL = (Requirement("rack", "In", ("r1",)),)


def random_teams(rng, *, plain):
    """The guarantees fit the cluster. Plain teams have no parent, pool or domain."""
    teams, left = [], sum(RACKS)
    for name in "abcd"[: rng.randint(2, 4)]:
        guarantee = min(rng.choice([0, 0, 1, 2, 3]), left)
        left -= guarantee
        fields = {"weight": rng.choice([0, 1, 1, 1, 3]), "limit": rng.choice([None, None, guarantee + 2])}
        if not plain:
            fields |= {"parent": rng.choice(["", "p", "p", "q"]), "pool": rng.choice([(), (), (), POOL])}
            fields |= {"domains": {RACK: 1} if guarantee == 3 and rng.random() < 0.5 else None}
        teams.append(team(name, guarantee, **fields))
    parents = [replace(team(name, limit=rng.choice([None, 6])), namespaces=()) for name in "pq"]
    return teams if plain else parents + teams


class Judged(Site):
    def __init__(self, rng, plain):
        self.declared = {each.name: each for each in random_teams(rng, plain=plain)}
        past = {(name, GPU): rng.choice([0.0, 0.0, 20_000.0]) for name in self.declared}
        super().__init__(nodes(RACKS), *self.declared.values(), past_use=past)
        self.plain = plain

    def stated(self, name, field):
        return (
            getattr(self.declared[name].quotas[0], field).get(GPU, math.inf if field == "limit" else 0) / 8000
        )

    def step(self):
        decided = super().step()
        for name, each in self.declared.items():
            members = tuple(f"{n}-" for n, t in self.declared.items() if name in (n, t.parent))
            used = sum(
                c.milli_gpus
                for c in self.room.claims()
                if c.holder.startswith(members) and self.is_in(each, c)
            )
            assert used / 8000 <= self.stated(name, "limit")
        plans = [plan for plan in decided.values() if isinstance(plan, Placed)]
        evictions = [(plan.gang.namespace, eviction) for plan in plans for eviction in plan.evictions]
        for taker, eviction in evictions:
            victim, cause = eviction.holder[0], eviction.cause.value
            assert (victim == taker) == (cause == "Preempted") or cause == "Moved"
            if cause == "Reclaimed" and not (eviction.destination or self.declared[victim].quotas[0].pool):
                self.check_guarantee(
                    victim, eviction, preempted=any(t == e.holder[0] == victim for t, e in evictions)
                )
        return decided

    def check_guarantee(self, name, eviction, *, preempted):
        """The team keeps its guarantee, or else the stopped gang would not fit in what is left of it."""
        size = sum(claim.milli_gpus for claim in eviction.claims) / 8000
        assert preempted or self.nodes_of(f"{name}-") + size > self.stated(name, "guarantee")

    def is_in(self, each, claim):
        return not each.quotas[0].pool or "-r1-" in claim.node

    def denied(self):
        """Yield each waiting gang that its team's guarantee covers, and that needs no particular nodes."""
        for gang in self.waiting.values():
            fits = self.nodes_of(f"{gang.namespace}-") + len(gang.pods) <= self.stated(
                gang.namespace, "guarantee"
            )
            if fits and not gang.together:
                yield gang.key


def history(seed, steps=14):
    """Play one history, and return how often each cause of eviction occurred."""
    rng = random.Random(seed)
    plain = seed % 2 == 0
    site = Judged(rng, plain)
    names = [name for name in site.declared if name not in "pq"]
    for step in range(steps):
        site.now += rng.choice([1, 100])
        if site.running and rng.random() < 0.25:
            site.finish(rng.choice(sorted(site.running)))
        size = rng.choice([1, 1, 1, 2, 2, 3, 5])
        new = job(
            f"{rng.choice(names)}-{step}",
            size,
            gpus=8 if plain else rng.choice([4, 8, 8]),
            required=rng.choice([None, RACK]) if size <= 3 else None,
            priority=rng.choice([0, 0, 1]),
            policy=replace(POLICY, preempts=rng.random() < 0.3),
            restart_cost=rng.choice([math.inf, math.inf, 10]),
        )
        site.submit(new)
        assert not (plain and list(site.denied())), seed
    return Counter(cause for _, cause in site.evictions)


def test_every_sequence_of_arrivals_settles_within_the_limits_and_with_the_guarantees_met():
    causes = sum(map(history, range(40)), Counter())
    assert causes["Reclaimed"] >= 10 and causes["Moved"] and causes["Preempted"], causes
