"""Random histories that mix the features, judged after every pass by checks that share no code with the rules."""

import math
import random
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from huddle_placement.admit import admit, state_of
from huddle_placement.cycle import Pass, decide
from huddle_placement.model.cards import Card, CardRequest
from huddle_placement.model.cluster import NODE, Cluster
from huddle_placement.model.gang import LatencyBound, Pod, PodTerm
from huddle_placement.model.ledger import ClaimKind, LedgerView
from huddle_placement.model.plan import (
    Placed,
)
from huddle_placement.model.round_trips import RoundTrips
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.snapshot import EvictionCandidate, Reservation, Snapshot
from huddle_placement.model.state import State
from huddle_placement.queue.refusals import RefusalCache
from tests.placement.clusters import POLICY, RACK, by_name, gang, nodes, shape

# b1: [oo] [oo]   b2: [oo]   Nodes of one block are 1 ms apart, and others 9 ms. The first of a rack has cards.
CARDS = tuple(Card(f"c{i}", i, "gpu", "T4", 4, 100, 1000) for i in range(2))
CLUSTER = Cluster(replace(n, cards=CARDS if n.name.endswith("n1") else ()) for n in nodes([2, 2], [2]))
NAMES = [node.name for node in CLUSTER.nodes]
TIMES = np.array([[0 if a == b else 1000 if a[:2] == b[:2] else 9000 for a in NAMES] for b in NAMES])
TRIPS = (RoundTrips(NAMES, TIMES),)
RESERVATION = Reservation("kept", frozenset({"ml"}), 1, (NAMES[-1],), (NAMES[-1],), start=20, end=60)
BUDGET = 2


def term(app, key):
    return PodTerm((Requirement("app", "In", (app,)),), None, key)


def random_gang(rng, name, now, others):
    other, key = rng.choice(others[-3:] or [name]), rng.choice([NODE.label, "block"])
    needs = rng.choice(
        [
            *[{}] * 4,
            {"affinity": (term(other, key),)},
            {"affinity": (term(other, NODE.label),)},
            {"anti_affinity": (term(rng.choice([name, other]), key),)},
            {"backup": True},
            {"backup": True},
            {"bounds": (LatencyBound(other, 1000),), "backup": rng.random() < 0.5},
            {"asks": (CardRequest("gpu", 0, cores=rng.choice([30, 60]), memory=300),)},
        ]
    )
    one = shape(rng.choice([0, 1, 2] if needs else [2, 4, 6, 8]), rng.choice([4, 20]), **needs)
    return gang(
        name,
        [
            Pod(str(rank), one, {"app": name})
            for rank in range(1 if "backup" in needs else rng.choice([1, 1, 2]))
        ],
        required=rng.choice([None, RACK]),
        policy=replace(POLICY, preempts=rng.random() < 0.6, hold_after=rng.choice([math.inf, math.inf, 5])),
        priority=rng.choice([0, 0, 1, 2]),
        created=now,
        duration=rng.choice([math.inf, 10]),
        reservation="kept" if rng.random() < 0.08 else "",
    )


def domain(node, key):
    return node if key == NODE.label else CLUSTER.node(node).labels[key]


def overcommitted(claims):
    """What any node or card lacks, as things stand or after any one node fails."""
    for failed in (None, *NAMES):
        used = Counter()
        for claim in claims:
            if node := claim.backup if claim.node == failed else claim.node:
                used.update({(node, name): amount for name, amount in claim.resources})
        yield from (
            f"{node} {name}" for (node, name), n in used.items() if n > CLUSTER.node(node).offers(name)
        )
    cores = Counter()
    for claim in claims:
        cores.update({(claim.node, grant.card): grant.cores for grant in claim.cards})
    yield from (card for card, percent in cores.items() if percent > 100)


def broken_rules(plan, claims, now):
    """`claims` are those of all that runs or is placed, the plan's own among them."""
    job = plan.gang
    yield from overcommitted(claims)
    if job.together and len({spot.node[:5] for spot in plan.spots}) > 1:
        yield "required level"
    for mine, pod in zip(plan.claims(now), job.pods, strict=True):
        others, needs = [claim for claim in claims if claim.id != mine.id], pod.shape
        places = {mine.node, mine.backup or mine.node}
        during = now < RESERVATION.end and RESERVATION.start < now + job.duration
        origins = [c.node for bound in needs.bounds for c in others if c.workload == bound.origin]

        def beside(rule, selected, mine=mine):
            return any(domain(c.node, rule.key) == domain(mine.node, rule.key) for c in selected)

        def matching(rule, others=others):
            return [claim for claim in others if rule.selects("ml", claim.labels)]

        verdicts = {
            "backup": needs.backup and len(places) < 2,
            "cards": [grant.cores for grant in mine.cards] != [ask.cores for ask in needs.asks],
            "reservation": places != {NAMES[-1]} if job.reservation else during and NAMES[-1] in places,
            "bound": any(origin[:2] != place[:2] for origin in origins for place in places),
            "affinity": any(
                not beside(t, matching(t)) and not t.selects("ml", mine.labels) for t in needs.affinity
            ),
            "anti-affinity": any(beside(t, matching(t)) for t in needs.anti_affinity),
            "repelled": any(
                t.selects("ml", mine.labels) and beside(t, [c]) for c in others for t in c.repels
            ),
        }
        yield from (rule for rule, broken in verdicts.items() if broken)


class History:
    """Gangs come, finish and are deleted while they wait. Each pass is carried out at once."""

    def __init__(self, seed):
        self.rng, self.now, self.names = random.Random(seed), 0.0, []
        self.queue, self.running, self.room = {}, {}, LedgerView(CLUSTER)

    def advance(self):
        rng = self.rng
        self.now += rng.choice([0.01, 1, 4])
        if self.queue and rng.random() < 0.3:
            for key in rng.sample(sorted(self.queue), rng.randint(1, len(self.queue))):
                del self.queue[key]
        if self.running and rng.random() < 0.5:
            self.stop(rng.choice(sorted(self.running)))
        for _ in range(rng.choice([0, 0, 1, 4]) if len(self.queue) < 5 else 0):
            name = f"g{len(self.names):03}"
            self.queue[name] = random_gang(rng, name, self.now, self.names)
            self.names.append(name)

    def stop(self, key):
        self.room = self.room.change(remove=self.running.pop(key)[1])

    def snapshot(self, **fields):
        evictable = {
            key: EvictionCandidate(job.priority, {"pdb": len(job.pods)} if job.duration == 10 else {})
            for key, (job, _) in self.running.items()
        }
        gangs = tuple(self.queue.values())
        return Snapshot(
            self.room, gangs, time.perf_counter, (RESERVATION,), evictable, {"pdb": BUDGET}, TRIPS, **fields
        )

    def check_and_carry_out(self, plans):
        victims = [victim for plan in plans for victim in plan.victims]
        assert len(set(victims)) == len(victims)
        assert sum(self.snapshot().evictable[v].disruptions.get("pdb", 0) for v in victims) <= BUDGET
        staying = [claim for claim in self.room.claims() if claim.holder not in victims]
        claims = staying + [claim for plan in plans for claim in plan.claims(self.now)]
        for plan in plans:
            assert not list(broken_rules(plan, claims, self.now)), plan
            for victim in plan.victims:
                job, its = self.running[victim]
                assert plan.gang.policy.preempts and job.priority < plan.gang.priority
                assert list(broken_rules(plan, claims + its, self.now)), f"{victim} is evicted needlessly"
        for victim in victims:
            self.queue[victim] = replace(self.running[victim][0], held_nodes=())
            self.stop(victim)
        for plan in plans:
            bound = [replace(claim, kind=ClaimKind.BOUND) for claim in plan.claims(self.now)]
            self.running[plan.gang.key] = self.queue.pop(plan.gang.key), bound
            self.room = self.room.change(bound)


def plans_of(decisions):
    return [decision for decision in by_name(decisions).values() if isinstance(decision, Placed)]


def outline(plans):
    return {plan.gang.key: (plan.spots, plan.victims) for plan in plans}


@pytest.mark.parametrize("seeds", [range(n, n + 8) for n in range(0, 32, 8)])
def test_every_rule_holds_and_remembered_refusals_change_nothing(seeds):
    seen = Counter()
    for seed in seeds:
        history, memory = History(seed), RefusalCache()
        for step in range(30):
            history.advance()
            snapshot = history.snapshot(explain=seed % 4 == 0)
            decisions = decide(snapshot, history.now, memory)
            plans = plans_of(decisions)
            assert outline(plans) == outline(plans_of(decide(snapshot, history.now))), (seed, step)
            live = state_of(snapshot, history.now, decisions.bookings)
            for proposal in decisions.proposals:  # as the operator does
                assert isinstance(live := admit(live, proposal), State), (seed, step, live)
            history.check_and_carry_out(plans)
            seen.update(
                victims=sum(len(plan.victims) for plan in plans),
                backups=sum(bool(plan.spots[0].backup) for plan in plans),
                cards=sum(bool(plan.spots[0].cards) for plan in plans),
                followers=sum(bool(plan.gang.pods[0].shape.affinity) for plan in plans),
                waits=len(history.queue),
            )
    assert min(seen.values()) >= 3, seen


@pytest.mark.parametrize("seed", range(100, 106))
def test_every_rule_holds_when_searches_end_late(seed):
    history, memory, searches = History(seed), RefusalCache(), []
    for _ in range(30):
        history.advance()
        decisions = Pass(history.snapshot(explain=False, first_try=0), history.now, memory).run()
        history.check_and_carry_out(plans_of(decisions))
        for search in searches:
            search.run()
        searches = decisions.searches
    assert len(history.names) > len(history.queue)
