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
from huddle_placement.model.devices import (
    Device,
    DeviceClaim,
    DeviceUse,
    Layout,
    NodeDevices,
    Option,
    Outfit,
    Slice,
    use_in,
)
from huddle_placement.model.gang import LatencyBound, Pod, PodTerm, Together
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView
from huddle_placement.model.plan import EvictionCause, Placed
from huddle_placement.model.round_trips import RoundTrips
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.sizes import with_min_size
from huddle_placement.model.snapshot import EvictionCandidate, Reservation, Snapshot
from huddle_placement.model.state import State
from huddle_placement.model.teams import Teams
from huddle_placement.queue.refusals import RefusalCache
from huddle_placement.teams.accounts import past_use_after
from huddle_placement.teams.domains import with_domains
from tests.placement.clusters import GPU, POLICY, RACK, by_name, gang, nodes, shape
from tests.placement.teams import team

# b1: [oo] [oo]   b2: [oo]   Nodes of one block are 1 ms apart, and others 9 ms. A rack's first node has cards,
# and its second has three devices for claims.
CARDS = tuple(Card(f"c{i}", i, "gpu", "T4", 4, 100, 1000) for i in range(2))
NICS, OUTFIT = Layout("nic", tuple(Device(f"nic-{i}") for i in range(3))), Outfit()
CLUSTER = Cluster(
    replace(n, cards=CARDS)
    if n.name.endswith("n1")
    else replace(n, devices=NodeDevices((Slice(n.name, NICS, {}),), outfit=OUTFIT))
    for n in nodes([2, 2], [2])
)
NAMES = [node.name for node in CLUSTER.nodes]
TIMES = np.array([[0 if a == b else 1000 if a[:2] == b[:2] else 9000 for a in NAMES] for b in NAMES])
TRIPS = (RoundTrips(NAMES, TIMES),)
RESERVATION = Reservation("kept", frozenset({"ml"}), 1, (NAMES[-1],), (NAMES[-1],), start=20, end=60)
WINDOW = Reservation("fix", frozenset(), 0, (NAMES[2],), start=30, end=40, maintenance=True)
ANNOUNCED = 15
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
            {"card_requests": (CardRequest("gpu", 0, cores=rng.choice([30, 60]), memory=300),)},
            {"needs": (DeviceUse((DeviceClaim(((Option("nic", (), rng.choice([1, 2])),),)),)),)},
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
        restart_cost=rng.choice([math.inf, 1]),
        spares=rng.choice([0, 1]),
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
    claimed = Counter()
    for claim in claims:
        claimed[claim.node] += sum(each.options[0].number for each in use_in(claim.needs).pending)
    yield from (f"{node} devices" for node, n in claimed.items() if n > 3 * node.endswith("n2"))


def broken_rules(plan, claims, now):
    """`claims` are those of all that runs or is placed, the plan's own among them."""
    job = plan.gang
    yield from overcommitted(claims)
    if any(
        len({plan.spots[rank].node[:5] for rank in run}) > 1 for rule in job.together for run in rule.runs()
    ):
        yield "required level"
    for mine, pod in zip(plan.claims(now), [pod for pod in job.pods if not pod.fixed], strict=True):
        others, needs = [claim for claim in claims if claim.id != mine.id], pod.shape
        places = {mine.node, mine.backup or mine.node}
        during = now < RESERVATION.end and RESERVATION.start < now + job.duration
        closed = now >= ANNOUNCED and now < WINDOW.end and WINDOW.start < now + job.duration
        stays = now < WINDOW.start and any(pod.fixed in WINDOW.named for pod in job.pods)
        origins = [c.node for bound in needs.bounds for c in others if c.workload == bound.origin]

        def beside(rule, selected, mine=mine):
            return any(domain(c.node, rule.key) == domain(mine.node, rule.key) for c in selected)

        def matching(rule, others=others):
            return [claim for claim in others if rule.selects("ml", claim.labels)]

        verdicts = {
            "backup": needs.backup and len(places) < 2,
            "cards": [grant.cores for grant in mine.cards] != [ask.cores for ask in needs.card_requests],
            "reservation": places != {NAMES[-1]} if job.reservation else during and NAMES[-1] in places,
            "maintenance": closed and not stays and not places.isdisjoint(WINDOW.named),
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
    """Gangs come, finish, lose pods and are deleted while they wait. Each pass is carried out at once."""

    def __init__(self, seed, elastic=0.2, **of_every_gang):
        self.elastic, self.ranges, self.resized_at = elastic, {}, {}
        self.sizes = random.Random(f"sizes {seed}")
        self.of_every_gang = of_every_gang
        self.rng, self.now, self.names = random.Random(seed), 0.0, []
        self.queue, self.running, self.room = {}, {}, LedgerView(CLUSTER)
        self.spares, self.lost = {}, []

    def advance(self):
        rng = self.rng
        self.now += rng.choice([0.01, 1, 4])
        if self.queue and rng.random() < 0.3:
            for key in rng.sample(sorted(self.queue), rng.randint(1, len(self.queue))):
                if key not in self.running:
                    del self.queue[key]
        if self.running and rng.random() < 0.5:
            self.stop(rng.choice(sorted(self.running)))
        if self.lost and rng.random() < 0.2:
            self.room = self.room.change(remove=[self.lost.pop(0)])
        pairs = sorted(
            key for key, (job, its) in self.running.items() if len(its) == 2 and (job.together or job.spares)
        )
        pairs = [key for key in pairs if key not in self.ranges]
        if pairs and rng.random() < 0.5:
            self.lose_a_pod(rng.choice(pairs))
        for _ in range(rng.choice([0, 0, 1, 4]) if len(self.queue) < 5 else 0):
            name = f"g{len(self.names):03}"
            self.queue[name] = self.new_gang(name)
            self.names.append(name)
            if self.sizes.random() < self.elastic and self.queue[name].pods[0].shape.backup is False:
                self.make_elastic(self.queue[name])

    def new_gang(self, name):
        return replace(random_gang(self.rng, name, self.now, self.names), **self.of_every_gang)

    def make_elastic(self, job):
        """The gang now wants four pods, which may come in pairs."""
        pods, ranks = tuple(replace(job.pods[0], seat=str(rank)) for rank in range(4)), (0, 1, 2, 3)
        rules = [Together(RACK, ranks, 4) for _ in job.together]
        rules += [Together(RACK, ranks, 2, segment=2)] * (self.sizes.random() < 0.3)
        self.ranges[job.key] = replace(job, pods=pods, together=tuple(rules)), self.sizes.choice([1, 2])
        self.queue[job.key] = with_min_size(*self.ranges[job.key])

    def as_it_runs(self, key):
        (whole, least), (_, its) = self.ranges[key], self.running[key]
        pods = [replace(pod, fixed=claim.node) for pod, claim in zip(whole.pods, its, strict=False)]
        return with_min_size(
            replace(whole, pods=(*pods, *whole.pods[len(its) :])), least, self.resized_at.get(key, -math.inf)
        )

    def surplus(self, key):
        elastic = self.as_it_runs(key).elastic if key in self.ranges else None
        return tuple(tuple(f"{key} {rank}" for rank in step) for step in elastic.surplus) if elastic else ()

    def set_size(self, key, claims):
        """Check the size at which an elastic gang now runs, and note how it would restart."""
        whole, least = self.ranges[key]
        assert [claim.id for claim in claims] == [f"{key} {rank}" for rank in range(len(claims))]
        assert len(claims) >= least and all(len(claims) % (rule.segment or 1) == 0 for rule in whole.together)
        self.running[key] = None, claims
        job = self.as_it_runs(key)
        self.running[key] = replace(job, pods=whole.pods[: len(claims)], elastic=None), claims

    def stop(self, key):
        self.room = self.room.change(remove=self.running.pop(key)[1])
        self.queue.pop(key, None)
        self.spares.pop(key, None)

    def lose_a_pod(self, key):
        """The pod's room stays out of use for a while, as if its GPUs had failed."""
        job, (first, second) = self.running[key]
        self.lost.append(Claim(f"fault at {self.now}", second.node, second.resources, "fault"))
        self.room = self.room.change(self.lost[-1:], [second])
        self.running[key] = job, [first]
        self.queue[key] = replace(
            job, pods=(replace(job.pods[0], fixed=first.node), job.pods[1]), repair=True
        )

    def snapshot(self, **fields):
        evictable = {
            key: EvictionCandidate(
                job.priority,
                {"pdb": len(job.pods)} if job.duration == 10 else {},
                job,
                restart_cost=job.restart_cost,
                nodes=tuple(claim.node for claim in its),
                surplus=self.surplus(key),
            )
            for key, (job, its) in self.running.items()
        }
        gangs, spares = tuple(self.queue.values()), tuple(self.spares.values())
        reservations = (RESERVATION, WINDOW) if self.now >= ANNOUNCED else (RESERVATION,)
        fields |= {"budgets": {"pdb": BUDGET}, "round_trips": TRIPS, "spares": spares}
        fields["growing"] = tuple(self.as_it_runs(key) for key in self.running if key in self.ranges)
        return Snapshot(self.room, gangs, time.perf_counter, reservations, evictable, **fields)

    def check_and_carry_out(self, decisions):
        plans = plans_of(decisions)
        evictions = [*decisions.moves, *(eviction for plan in plans for eviction in plan.evictions)]
        victims = [eviction.holder for eviction in evictions if eviction.whole]
        shed = [
            claim
            for each in evictions
            if each.shrinks and each.holder not in victims
            for claim in each.claims
        ]
        destinations = [eviction.destination for eviction in evictions if eviction.destination]
        assert len(set(victims)) == len(victims)
        covered = {key: each.disruptions.get("pdb", 0) for key, each in self.snapshot().evictable.items()}
        assert sum(covered[v] for v in victims) + sum(bool(covered[c.holder]) for c in shed) <= BUDGET
        staying = [claim for claim in self.room.claims() if claim.holder not in victims and claim not in shed]
        claims = staying + [claim for plan in plans + destinations for claim in plan.claims(self.now)]
        for plan in plans + destinations:
            later = {"backup"} if plan in destinations else set()  # a mover gets one as it restarts
            assert set(broken_rules(plan, claims, self.now)) <= later, plan
            assert not (plan.evictions and plan.gang.resized_from), "pods above the minimum evict"
            for eviction in plan.evictions:
                job, its = self.running[victim := eviction.holder]
                moved = any(each.gang is job for each in destinations) and job.restart_cost < math.inf
                assert moved or self.may_stop(plan.gang, job, its)
                spared = [*claims, *eviction.claims]  # with any repair that it got earlier in the pass
                # Gangs choose in turn, so a later one's victims may leave room that this one could not count on.
                behind = plans[plans.index(plan) + 1 :]
                at_its_turn = [c for c in spared if not any(c in each.claims(self.now) for each in behind)]
                at_its_turn += [c for each in behind for stop in each.evictions for c in stop.claims]
                in_the_way = any(any(broken_rules(plan, its, self.now)) for its in (spared, at_its_turn))
                assert in_the_way or self.frees_quota(plan), f"{victim} is evicted needlessly"
        for move in decisions.moves:
            job, its = self.running[move.holder]
            in_window = any(claim.node in WINDOW.named for claim in its)
            assert job.restart_cost < math.inf and (in_window or len(its) < len(job.pods) or move.gain > 0)
        self.check_spares(decisions.state.spares, plans, victims)
        self.shrink(shed)
        self.carry_out(plans + destinations, victims)
        self.spares = {key: each for key, each in decisions.state.spares.items() if key in self.running}

    def may_stop(self, taker, job, its):
        lent = self.spares[taker.key].nodes if taker.repair and taker.key in self.spares else ()
        must_return = any(
            c.node in lent and (job.restart_cost < math.inf or c.ends_at < self.now) for c in its
        )
        return must_return or (taker.policy.preempts and job.priority < taker.priority)

    def frees_quota(self, plan):
        return False

    def check_spares(self, spares, plans, victims):
        """No node is a spare twice over, and a spare that is kept is lent only to those that can give it back."""
        assert max(Counter(node for each in spares.values() for node in each.nodes).values(), default=1) == 1
        for key, each in spares.items():
            assert len(each.nodes) <= (0 if key in victims else each.gang.spares)
            in_one_rack = any(not rule.segment for rule in each.gang.together)
            assert not in_one_rack or all(n[:5] == each.gang.pods[0].fixed[:5] for n in each.nodes)
            for plan in (plan for plan in plans if plan.gang.key != key):
                on_spare = any(c.node in each.nodes and c.milli_gpus for c in plan.claims(self.now))
                assert not on_spare or min(plan.gang.duration, plan.gang.restart_cost) < math.inf

    def shrink(self, shed):
        self.room = self.room.change(remove=shed)
        for key in {claim.holder for claim in shed}:
            self.resized_at[key] = self.now - 55  # so that its rest ends within the history
            self.set_size(key, [claim for claim in self.running[key][1] if claim not in shed])

    def carry_out(self, plans, victims):
        for victim in victims:
            job = replace(self.running[victim][0], held_nodes=())
            self.stop(victim)
            self.queue[victim] = with_min_size(*self.ranges[victim]) if victim in self.ranges else job
        for plan in plans:
            bound = [replace(claim, kind=ClaimKind.BOUND) for claim in plan.claims(self.now)]
            queued = self.queue.pop(plan.gang.key, None)
            job, before = self.running.get(plan.gang.key, (queued, []))
            self.running[job.key] = job, before + bound
            if job.key in self.ranges:
                self.set_size(job.key, before + bound)
            self.room = self.room.change(bound)


class Shared(History):
    """Three teams share the namespace. One has a promised rack, and another has a limit."""

    GUARANTEES, LIMIT = {"a": 16, "b": 8, "c": 0}, 16

    def __init__(self, seed):
        super().__init__(seed)
        declared = [team("a", 2, domains={RACK: 1}), team("b", 1), team("c", limit=2)]
        in_ml = [replace(each, namespaces=("ml",)) for each in declared]
        self.teams, self.past_use = Teams(with_domains(in_ml, self.room, POLICY.levels)), {}

    def new_gang(self, name):
        """Most gangs take whole nodes, so that the cluster fills up."""
        job = replace(super().new_gang(name), team=self.rng.choice("abbbcc"))
        whole = tuple(replace(pod, shape=shape(8)) for pod in job.pods)
        return replace(job, pods=whole) if self.rng.random() < 0.6 else job

    def snapshot(self, **fields):
        return super().snapshot(teams=self.teams, past_use=self.past_use, **fields)

    def gpus_of(self, name):
        its = (claim for claim in self.room.claims() if claim.team == name and GPU in dict(claim.resources))
        return sum(claim.milli_gpus for claim in its) / 1000

    def may_stop(self, taker, job, its):
        """Between teams a priority counts for nothing. The victim's team borrows, or the taker owns the rack."""
        if taker.team == job.team:
            return super().may_stop(taker, job, its)
        recalled = super().may_stop(replace(taker, priority=-1), job, its)
        return recalled or job.key in self.moving or self.gpus_of(job.team) > self.GUARANTEES[job.team]

    def frees_quota(self, plan):
        """A victim need not be in the way if it frees room under a limit, or for a gang that is moved."""
        return plan.gang.team == "c" or any(eviction.destination for eviction in plan.evictions)

    def check_and_carry_out(self, decisions):
        self.moving = {each.holder for each in decisions.state.evictions if each.destination}
        before, repairs = self.gpus_of("c"), any(plan.gang.repair for plan in plans_of(decisions))
        super().check_and_carry_out(decisions)
        assert repairs or self.gpus_of("c") <= max(self.LIMIT, before)
        self.past_use = past_use_after(self.past_use, self.teams, self.room, 3600)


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
            spares = tuple(
                replace(each, nodes=decisions.spares.get(each.gang.key, each.nodes))
                for each in snapshot.spares
            )
            live = state_of(replace(snapshot, spares=spares), history.now, decisions.bookings)
            for proposal in decisions.proposals:  # as the operator does
                assert isinstance(live := admit(live, proposal), State), (seed, step, live.detail)
            history.check_and_carry_out(decisions)
            seen.update(
                victims=sum(len(plan.victims) for plan in plans),
                backups=sum(bool(plan.spots[0].backup) for plan in plans),
                cards=sum(bool(plan.spots[0].cards) for plan in plans),
                followers=sum(bool(plan.gang.pods[0].shape.affinity) for plan in plans),
                moves=len(decisions.moves),
                spares=sum(map(len, decisions.spares.values())),
                waits=len(history.queue),
            )
    assert min(seen.values()) >= 3, seen


def test_every_rule_holds_when_gangs_wait_and_move_for_a_price():
    seen = Counter()
    for seed in range(200, 206):
        history, memory = History(seed, slowdown=(9, 9, 9), duration=60), RefusalCache()
        for _ in range(30):
            history.advance()
            decisions = decide(history.snapshot(explain=False), history.now, memory)
            history.check_and_carry_out(decisions)
            seen.update(
                waits=sum(bool(getattr(each, "payoff", None)) for each in decisions.gangs),
                for_others=sum(each.is_automatic for plan in plans_of(decisions) for each in plan.evictions),
            )
    assert min(seen.values()) >= 1, seen


def test_every_rule_holds_when_most_gangs_are_elastic():
    seen = Counter()
    for seed in range(300, 306):
        history, memory = (
            History(seed, elastic=0.8, policy=replace(POLICY, preempts=True), duration=math.inf),
            RefusalCache(),
        )
        for _ in range(30):
            history.advance()
            decisions = decide(history.snapshot(explain=False), history.now, memory)
            history.check_and_carry_out(decisions)
            resized = [plan.gang for plan in plans_of(decisions) if plan.gang.resized_from]
            seen.update(
                small_starts=sum(len(job.unplaced) == len(job.pods) < 4 for job in resized),
                growths=sum(len(job.unplaced) < len(job.pods) for job in resized),
                shrinks=sum(each.shrinks for each in decisions.state.evictions),
            )
    assert min(seen.values()) >= 3, seen


def test_every_rule_holds_between_teams():
    seen = Counter()
    for seed in range(400, 404):
        history, memory = Shared(seed), RefusalCache()
        for _ in range(30):
            history.advance()
            decisions = decide(history.snapshot(explain=False), history.now, memory)
            assert not decisions.errors and not any(getattr(each, "error", None) for each in decisions.gangs)
            history.check_and_carry_out(decisions)
            seen.update(
                reclaims=sum(each.cause is EvictionCause.RECLAIMED for each in decisions.state.evictions),
                over_limit=sum(bool(getattr(each, "overrun", None)) for each in decisions.gangs),
                holds=sum(hold.for_team for hold in decisions.state.holds),
            )
    assert min(seen.values()) >= 2, seen


@pytest.mark.parametrize("seed", range(100, 106))
def test_every_rule_holds_when_searches_end_late(seed):
    history, memory, searches = History(seed), RefusalCache(), []
    for _ in range(30):
        history.advance()
        decisions = Pass(history.snapshot(explain=False, first_try=0), history.now, memory).run()
        history.check_and_carry_out(decisions)
        for search in searches:
            search.run()
        searches = decisions.searches
    assert len(history.names) > len(history.queue)
