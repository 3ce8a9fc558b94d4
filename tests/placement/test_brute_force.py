"""The solver against trying every placement, on small random clusters, for every rule."""

import itertools
import random
from dataclasses import replace

import pytest

from huddle_placement.actions.preempt import with_cheapest_victims
from huddle_placement.actions.victims import EvictionPool
from huddle_placement.model.cluster import NODE
from huddle_placement.model.gang import NodeRule, Pod, PodPlacement, PodTerm, SpreadConstraint, Together
from huddle_placement.model.plan import Placed, Reason
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.snapshot import EvictionCandidate
from huddle_placement.solver import objective, search
from huddle_placement.solver.problem import build_problem
from huddle_placement.solver.solve import is_valid, score, solve
from huddle_placement.solver.variables import Variables
from tests.placement.clusters import BLOCK, RACK, busy, gang, nodes, shape, state


def random_state(rng):
    everything = nodes(*[[rng.randint(1, 2) for _ in range(rng.randint(1, 2))] for _ in range(3)])
    chosen = [
        replace(n, labels={**n.labels, "zone": rng.choice("xy")})
        for n in rng.sample(everything, min(5, len(everything)))
    ]
    claims = [
        claim
        for i, node in enumerate(chosen * 2)
        for claim in busy(
            f"h{i % 7}",
            node.name,
            gpus=rng.choice([1, 2, 4]),
            namespace="ml",
            labels={"role": rng.choice("abcc")},
        )
        if rng.random() < 0.35
    ]
    return state(chosen, list({claim.id: claim for claim in claims}.values()))


def term(rng):
    role = (Requirement("role", "In", (rng.choice("ab"),)),)
    return PodTerm(role, frozenset({"ml"}), rng.choice(["zone", "rack", NODE.label]))


def random_gang(rng, rule, given):
    def one_shape():
        extra = {}
        if rule == "selectors" and rng.random() < 0.6:
            extra["node_rules"] = (
                NodeRule("selector", ((Requirement("zone", "In", (rng.choice("xy"),)),),)),
            )
        if rule in ("affinity", "anti_affinity") and rng.random() < 0.7:
            extra[rule] = (term(rng),)
        if rule == "skews":
            extra["spread_constraints"] = (
                SpreadConstraint(term(rng), rng.randint(1, 2), rng.choice([1, 1, 3])),
            )
        return shape(rng.choice([0, 2, 4, 4, 8]), rng.choice([0, 20, 40]), **extra)

    kinds = [
        (one_shape(), {"role": role})
        for role in ("a" if rule == "uniform" else rng.choice(["a", "ab", "abc"]))
    ]
    pods = [Pod(str(rank), *rng.choice(kinds)) for rank in range(4)]
    level = rng.choice([BLOCK, RACK, NODE])
    fields = {}
    if rule in ("uniform", "required", "repair"):
        fields["required"] = rng.choice([None, BLOCK, RACK])
    if rule in ("segments", "crossing") or (rule in ("uniform", "repair") and rng.random() < 0.4):
        fields["segment"] = (2, level)
    if rule in ("roles", "crossing"):
        fields["together"] = [Together(rng.choice([BLOCK, RACK]), (1, 2, 3), 3)]
    if rule == "pipeline" or (rule == "repair" and rng.random() < 0.2):
        fields["pipeline_size"] = 2
    if rule == "repair":
        pods[0] = replace(pods[0], fixed=rng.choice(given.cluster.nodes).name)
    return gang("g", pods, one_per_node=rule == "one_per_node", **fields)


def every_valid(given, job):
    problem = build_problem(given, job)
    for choice in itertools.product(range(len(given.cluster)), repeat=len(job.unplaced)):
        assignment = dict(zip(job.unplaced, choice, strict=True))
        if is_valid(problem, assignment):
            yield score(problem, assignment)


RULES = "uniform mixed required selectors segments roles crossing pipeline repair one_per_node"
RULES += " affinity anti_affinity skews"


@pytest.mark.parametrize("rule", RULES.split())
def test_solver_and_bare_model_agree_with_brute_force(rule):
    outcomes = set()
    for seed in range(40):
        rng = random.Random(f"{rule} {seed}")
        given = random_state(rng)
        job = random_gang(rng, rule, given)
        best = min(every_valid(given, job), default=None)
        outcomes.add(best)
        result, problem = solve(given, job), build_problem(given, job)
        if best is None:
            assert result.reason is Reason.NO_ROOM, seed
        else:
            assert isinstance(result, Placed) and result.optimal, seed
            assert not list(given.violations(job, result.spots)), seed
            assert (
                score(problem, {r: given.cluster.index[result.spots[r].node] for r in job.unplaced}) == best
            ), seed

        # CP-SAT alone, with no start and no bound to lean on.
        v = Variables(problem)
        assert search.build(v)
        terms = objective.pipeline_measures(v) + objective.domains_used(v)
        nothing = search.Outcome(None, (0,) * len(terms), False)
        outcome = search.minimise(v, terms, lambda a, _, p=problem: score(p, a), nothing)
        assert outcome.proven and (outcome.best and outcome.best.score) == best, seed
        assert best is None or is_valid(problem, outcome.best.assignment), seed
    assert len(outcomes) > 2


def test_uniform_gangs_match_the_best_subset_of_nodes():
    for seed in range(150):
        rng = random.Random(seed)
        cluster = nodes(*[[rng.randint(1, 3) for _ in range(rng.randint(1, 3))] for _ in range(3)])[:11]
        free = {node.name: rng.choice([0, 8] if seed % 2 else range(9)) for node in cluster}
        given = state(cluster, [c for name, gpus in free.items() for c in busy("x", name, gpus=8 - gpus)])
        size = rng.randint(1, max(sum(free.values()), 1))
        best = min(
            (
                (len({n[:2] for n in chosen}), len({n[:5] for n in chosen}), len(chosen))
                for count in range(len(free) + 1)
                for chosen in itertools.combinations(free, count)
                if sum(map(free.get, chosen)) >= size
            ),
            default=None,
        )
        assert getattr(solve(given, gang("g", [shape(1)] * size)), "spread", None) == best, seed


def test_victims_are_the_cheapest_of_all_subsets():
    preempted = 0
    for seed in range(400):
        rng = random.Random(seed)
        given = random_state(rng)
        job = replace(random_gang(rng, rng.choice(["uniform", "required", "segments"]), given), priority=9)
        if isinstance(solve(given, job), Placed):
            continue
        holders = sorted({claim.holder for claim in given.room.claims()})
        evictable = {
            h: EvictionCandidate(rng.choice([1, 2, 9]), {"pdb": 1} if rng.random() < 0.3 else {})
            for h in holders
        }
        pool = EvictionPool(
            replace(given, snapshot=replace(given.snapshot, evictable=evictable, budgets={"pdb": 1}))
        )

        def price(victims, pool=pool):
            return max(pool.evictable[h].priority for h in victims), sum(map(pool.gpus, victims))

        lower = [h for h in holders if evictable[h].priority < 9]
        subsets = (s for n in range(1, len(lower) + 1) for s in itertools.combinations(lower, n))
        enough = [s for s in subsets if pool.allows(s) and isinstance(solve(pool.without(s), job), Placed)]
        placed = with_cheapest_victims(pool, replace(job, policy=replace(job.policy, preempts=True)))
        assert (placed and price(placed.victims)) == min(map(price, enough), default=None), seed
        if placed:
            preempted += 1
            assert placed.cheapest_victims and not list(
                pool.without(placed.victims).violations(job, placed.spots)
            )
    assert preempted > 10


@pytest.mark.parametrize(
    ("job", "names", "broken"),
    [
        (gang("g", 2), ["b1-r1-n1", "b1-r1-n1"], "b1-r1-n1 lacks nvidia.com/gpu"),
        (gang("g", 2), ["b1-r1-n1", "gone"], "node gone does not exist"),
        (gang("g", 2, required=RACK), ["b1-r1-n1", "b2-r1-n1"], "ranks 0 to 1 are not in one rack"),
        (gang("g", [shape(1)] * 2, one_per_node=True), ["b1-r1-n1"] * 2, "b1-r1-n1 has several pods"),
    ],
)
def test_the_verifier_names_the_broken_rule(job, names, broken):
    assert next(state(nodes([2], [2])).violations(job, [PodPlacement(name) for name in names])) == broken
