"""Latency bounds and shared backup room, through `decide`."""

import itertools
import random
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.model.cluster import Cluster, Node, resources
from huddle_placement.model.gang import Gang, LatencyBound, Pod, PodPlacement, Policy, Shape
from huddle_placement.model.ledger import Claim, ClaimKind, LedgerView
from huddle_placement.model.plan import Placed, Reason
from huddle_placement.model.round_trips import UNKNOWN, RoundTrips, radius
from huddle_placement.model.selectors import Requirement
from huddle_placement.model.snapshot import EvictionCandidate, MonitoredPod, Snapshot
from huddle_placement.rules.backup import least_possible

POLICY = Policy(time_limit=30)
MOVING = replace(POLICY, moves_pods=True)


def nodes(names, memory=8, cpu=8, **fields):
    fields = {"labels": {}} | fields
    return [Node(n, allocatable={"memory": memory, "cpu": cpu, "pods": 110}, **fields) for n in names]


def times(names, site_label="", default=100, **ms):
    """`ab=5` is 5 ms between a and b; `a_b=5` only from a to b; None is unknown."""
    matrix = np.full((len(names), len(names)), 1000 * default) * (1 - np.eye(len(names), dtype=np.int64))
    for key, value in ms.items():
        i, j, micros = names.index(key[0]), names.index(key[-1]), UNKNOWN if value is None else 1000 * value
        matrix[i, j] = micros
        if "_" not in key:
            matrix[j, i] = micros
    return RoundTrips(names, matrix, site_label)


def ranges(names, **near):
    """Origins that are no nodes: `X="ab"` is 1 ms from a and b, and far from the rest."""
    return times([*names, *near], **{origin + node: 1 for origin, some in near.items() for node in some})


def pod(name, memory=1, cpu=0, backup=None, policy=POLICY, replicas=1, **ms):
    bounds = tuple(LatencyBound(origin, round(1000 * limit)) for origin, limit in ms.items())
    shape = Shape(resources({"memory": memory, "cpu": cpu, "pods": 1}), bounds=bounds, backup=backup)
    return Gang(name, "edge", name, tuple(Pod(str(i), shape) for i in range(replicas)), policy, name)


def running(gang, node, backup=""):
    shape = gang.pods[0].shape
    claim = Claim(
        gang.key, node, shape.requests, gang.key, ClaimKind.BOUND, "edge", gang.workload, backup=backup
    )
    return MonitoredPod(claim, replace(gang, pods=(replace(gang.pods[0], fixed=node),)), shape)


def room_of(cluster_nodes, monitored=(), claims=()):
    return LedgerView(Cluster(cluster_nodes)).change([*(r.claim for r in monitored), *claims])


def plan(cluster_nodes, trips, gangs=(), monitored=(), claims=(), **fields):
    room = room_of(cluster_nodes, monitored, claims)
    fields |= {"round_trips": (trips,), "monitored": tuple(monitored)}
    return decide(Snapshot(room, tuple(gangs), time.perf_counter, **fields), 0.0)


def spots(decisions):
    return {d.gang.name: d.spots[0] for d in decisions.gangs if isinstance(d, Placed)}


def near(room, origin, ms, *maps, namespace="edge"):
    return "".join(room.cluster.names(radius(LatencyBound(origin, round(1000 * ms)), namespace, room, maps)))


def spare(gangs, pairs):
    """Backup room by node and resource, from first principles."""
    sent, size = Counter(), Counter()
    for gang, (host, backup) in zip(gangs, pairs, strict=True):
        for name, amount in gang.pods[0].shape.requests:
            sent[host, backup, name] += amount
            size[backup, name] = max(size[backup, name], sent[host, backup, name])
    return size


def total(size, names=("memory", "cpu")):
    return sum(amount for (_, name), amount in size.items() if name in names)


def absorbs_every_failure(cluster_nodes, gangs, pairs):
    for failed in (None, *(node.name for node in cluster_nodes)):
        used = Counter()
        for gang, (host, backup) in zip(gangs, pairs, strict=True):
            for name, amount in gang.pods[0].shape.requests:
                used[backup if host == failed else host, name] += amount
        if any(used[n.name, name] > n.allocatable[name] for n in cluster_nodes for name in ("memory", "cpu")):
            return False
    return all(host != backup for host, backup in pairs)


# Bounds


def test_a_bound_is_inclusive_and_holds_its_origin():
    room, trips = room_of(nodes("abc")), times("abc", ab=25)
    assert [near(room, "a", ms, trips) for ms in (0, 24.999, 25)] == ["a", "a", "ab"]


def test_the_larger_direction_counts():
    room, trips = room_of(nodes("abc")), times("abc", a_b=5, b_a=30, a_c=30, c_a=5)
    assert (near(room, "a", 29, trips), near(room, "a", 30, trips)) == ("a", "abc")


def test_an_unknown_time_is_never_near():
    trips = times("abcd", ab=None, a_c=1, c_a=None, ad=1)
    assert near(room_of(nodes("abcde")), "a", 10**6, trips) == "ad"


def test_the_triangle_inequality_is_not_assumed():
    assert near(room_of(nodes("abc")), "a", 10, times("abc", ab=1, bc=1, ac=90)) == "ab"


def test_where_maps_disagree_the_larger_time_counts():
    assert near(room_of(nodes("abc")), "a", 10, times("abc", ab=1, ac=1), times("ab", ab=50)) == "ac"


def test_a_map_of_sites_serves_all_their_nodes():
    sites = {"P": "ab", "Q": "c", "R": "d"}
    cluster = [*(n for s, some in sites.items() for n in nodes(some, labels={"site": s})), *nodes("e")]
    room, trips = room_of(cluster), times("PQR", "site", PP=2, PQ=20)
    assert [near(room, "P", ms, trips) for ms in (1, 2, 20, 999)] == ["", "ab", "abc", "abcd"]
    assert [near(room, "a", ms, trips) for ms in (1, 2, 20)] == ["a", "ab", "abc"]


def test_a_workload_origin_is_all_its_pods_in_the_same_namespace():
    first, second = running(pod("orders-db"), "a"), running(pod("orders-db"), "b")
    second = replace(second, claim=replace(second.claim, id="second"))
    room, trips = room_of(nodes("abcd"), [first, second]), times("abcd", ac=5, bc=5, ad=5)
    assert near(room, "orders-db", 5, trips) == near(room, "orders", 5, trips) == "c"
    assert near(room, "orders-db", 999, trips, namespace="other") == ""


def test_part_of_a_name_must_not_be_ambiguous():
    room = room_of(nodes("ab"), [running(pod("db-1"), "a"), running(pod("db-10"), "b")])
    assert [near(room, name, 1, times("ab")) for name in ("db-1", "db-10", "db")] == ["a", "b", ""]


def test_equal_times_make_equal_maps():
    assert len({times("ab", ab=1), times("ab", ab=1), times("ab", ab=2), times("ab", "site", ab=1)}) == 3


def test_every_bound_of_a_pod_holds():
    trips = ranges("abcd", X="abc", Y="bcd")
    spot = spots(plan(nodes("abcd"), trips, [pod("p", X=1, Y=1)]))["p"]
    assert {spot.node, spot.backup} == {"b", "c"}


def test_a_pod_follows_an_origin_that_is_behind_it_in_the_queue():
    gangs = [pod("a-cache", store=1), pod("store", X=1), pod("lost", nowhere=1), pod("other", X=1)]
    decisions = plan(nodes("abc"), ranges("abc", X="bc"), gangs)
    assert spots(decisions)["a-cache"].node == spots(decisions)["store"].node
    (lost,) = (d for d in decisions.gangs if d.gang.name == "lost")
    assert (lost.reason, lost.detail) == (Reason.ORIGIN, "nowhere")


# Backups


def test_a_range_of_one_node_runs_without_a_backup_unless_one_is_demanded():
    trips = times("ab")
    assert spots(plan(nodes("ab"), trips, [pod("p", a=1)])) == {"p": PodPlacement("a")}
    assert plan(nodes("ab"), trips, [pod("p", backup=True, a=1)]).gangs[0].reason is Reason.NO_BACKUP


def test_backup_room_is_kept_from_other_pods():
    monitored_pod = running(pod("p", 6, X=1), "a", "b")
    gangs = [pod("big", 3, backup=False), pod("small", 2, backup=False)]
    assert set(spots(plan(nodes("ab"), ranges("ab", X="ab"), gangs, [monitored_pod]))) == {"small"}


def test_a_pod_waits_rather_than_run_unprotected():
    cluster = [*nodes("a"), *nodes("b", cpu=1)]
    assert plan(cluster, times("ab", ab=1), [pod("p", cpu=2, a=1)]).gangs[0].reason is Reason.NO_BACKUP


def test_pods_of_different_nodes_share_room_in_every_resource():
    gangs = [pod("p", 4, 1, X=1), pod("q", 1, 4, X=1), pod("r", 3, 3, X=1)]
    decisions = plan(nodes("abcd"), ranges("abcd", X="abcd"), gangs)
    (backup,) = {spot.backup for spot in spots(decisions).values()}
    assert decisions.room.load(backup).used == {"memory": 4, "cpu": 4, "pods": 1}


def test_each_pod_of_a_gang_gets_a_backup():
    gang = pod("p", 5, replicas=3, X=1)
    (placed,) = plan(nodes("abcde"), ranges("abcde", X="abcd"), [gang]).gangs
    pairs = [(spot.node, spot.backup) for spot in placed.spots]
    assert set(itertools.chain(*pairs)) == set("abcd")
    assert absorbs_every_failure(nodes("abcde"), [gang] * 3, pairs)


def test_pods_that_arrive_together_are_chosen_for_together():
    # Alone, p has no reason to keep its room on c, the only node that q could share.
    trips = ranges("abcde", X="abc", Y="cde")
    decisions = plan(nodes("abcde"), trips, [pod("p", X=1), pod("q", Y=1)])
    assert {spot.backup for spot in spots(decisions).values()} == {"c"}


def random_case(seed):
    rng = random.Random(seed)
    within = {origin: rng.sample("abcd", rng.randint(2, 4)) for origin in "WXYZ"}
    gangs = [pod(f"p{origin}", rng.randint(1, 3), rng.randint(0, 3), **{origin: 1}) for origin in within]
    return nodes("abcd", 10, 10), ranges("abcd", **within), gangs, list(within.values()), rng


def fits(cluster, gangs, pairs):
    used = spare(gangs, pairs)
    for gang, (host, _) in zip(gangs, pairs, strict=True):
        used.update({(host, name): amount for name, amount in gang.pods[0].shape.requests})
    return all(used[n.name, name] <= n.allocatable[name] for n in cluster for name in ("memory", "cpu"))


@pytest.mark.parametrize("seed", range(25))
def test_joint_arrival_matches_brute_force(seed):
    cluster, trips, gangs, within, _ = random_case(seed)
    every = itertools.product(*(itertools.permutations(some, 2) for some in within))
    sizes = [spare(gangs, pairs) for pairs in every if fits(cluster, gangs, pairs)]
    chosen = spots(plan(cluster, trips, gangs))
    pairs = [(chosen[gang.name].node, chosen[gang.name].backup) for gang in gangs]
    assert all(set(pair) <= set(some) for pair, some in zip(pairs, within, strict=True))
    assert absorbs_every_failure(cluster, gangs, pairs)
    assert total(spare(gangs, pairs)) == min(map(total, sizes))

    monitored = [running(gang, *pair) for gang, pair in zip(gangs, pairs, strict=True)]
    state = state_of(Snapshot(room_of(cluster, monitored), (), time.perf_counter, round_trips=(trips,)), 0.0)
    largest = max(dict(gang.pods[0].shape.requests)["memory"] for gang in gangs)
    assert largest <= least_possible(state, monitored, "memory") <= min(total(s, ["memory"]) for s in sizes)


@pytest.mark.parametrize("seed", range(25))
def test_reoptimising_matches_brute_force_and_moves_no_pod(seed):
    cluster, trips, gangs, within, rng = random_case(seed)
    while not fits(cluster, gangs, start := [tuple(rng.sample(some, 2)) for some in within]):
        pass
    monitored = [running(gang, *pair) for gang, pair in zip(gangs, start, strict=True)]
    assert plan(cluster, trips, monitored=monitored).backups == {}

    decisions = plan(cluster, trips, monitored=monitored, reoptimise=True)
    pairs = [(r.claim.node, decisions.backups.get(r.claim.id, r.claim.backup)) for r in monitored]
    options = [[(h, b) for b in some if b != h] for (h, _), some in zip(start, within, strict=True)]
    best = min(
        total(spare(gangs, each)) for each in itertools.product(*options) if fits(cluster, gangs, each)
    )
    assert total(spare(gangs, pairs)) == best
    assert absorbs_every_failure(cluster, gangs, pairs)
    assert not decisions.gangs
    assert {c.id: c.node for c in decisions.room.claims()} == {r.claim.id: r.claim.node for r in monitored}


def test_the_lower_bound_counts_the_hosts_that_can_share():
    # With three nodes, a unit of room serves two pods at most.
    monitored = [running(pod(f"p{i}", X=1), "ab"[i % 2], "c") for i in range(6)]
    state = state_of(
        Snapshot(
            room_of(nodes("abc"), monitored), (), time.perf_counter, round_trips=(ranges("abc", X="abc"),)
        ),
        0.0,
    )
    assert least_possible(state, monitored, "memory") == 3


# Failures and drift


def test_a_lost_backup_is_replaced_and_a_lost_host_keeps_its_backup():
    cluster = [*nodes("acd"), *nodes("b", ready=False)]
    monitored = [running(pod("p", X=1), "a", "b"), running(pod("q", X=1), "b", "c")]
    assert plan(cluster, ranges("abcd", X="abcd"), monitored=monitored).backups == {"p": "c"}


def test_a_backup_outlasts_the_restart_of_an_origin():
    assert plan(nodes("ab"), times("ab"), monitored=[running(pod("p", store=999), "a", "b")]).backups == {}


def test_a_replacement_takes_the_room_that_it_shared():
    lost = Claim("room", "a", resources({"memory": 8, "pods": 1}), "old", ClaimKind.BACKUP, backup="c")
    heir = pod("heir", 8, X=1)
    heir = replace(heir, pods=(replace(heir.pods[0], held=PodPlacement("c")),), repair=True)
    heir = replace(heir, failover=("c",), replaces=frozenset(["room"]))
    other = running(pod("other", 8, X=1), "b", "c")
    decisions = plan(nodes("bcd"), ranges("abcd", X="abcd"), [heir], [other], [lost])
    assert spots(decisions) == {"heir": PodPlacement("c", backup="d")}
    assert decisions.backups == {"other": "d"}


def test_only_a_measured_excess_is_drift():
    monitored = [running(pod(name, backup=False, a=10), name) for name in "bcd"]
    decisions = plan(nodes("abcd"), times("abcd", ab=10, ac=11, ad=None), monitored=monitored)
    assert decisions.drifted == {"c": LatencyBound("a", 10_000)}


# Cloud nodes, and moving others


@pytest.mark.parametrize("backup", [False, True])
def test_pods_with_no_bound_prefer_the_cloud(backup):
    cluster = [*nodes("ab", memory=64), *nodes("c", memory=2), *nodes("yz", labels={"role": "cloud"})]
    policy = replace(POLICY, cloud=(Requirement("role", "In", ("cloud",)),))
    gangs = [pod(name, 2, backup=backup, policy=policy) for name in "pq"]
    chosen = spots(plan(cluster, times("ab"), [*gangs, pod("vast", 20, backup=backup, policy=policy)]))
    assert {chosen["p"].node, chosen["q"].node} <= {"y", "z"}
    assert chosen["vast"].node in ("a", "b")


def crowded(newcomer, cluster, trips, *placed):
    evictable = {gang.key: EvictionCandidate(0, restart=gang) for gang, *_ in placed}
    return plan(cluster, trips, [newcomer], [running(*each) for each in placed], evictable=evictable).gangs[0]


def test_the_fewest_others_are_moved_within_their_own_bounds():
    trips = ranges("abcd", X="ab", Y="abc", Z="b")
    placed = [(pod(name, 2, backup=False, Y=1), "a") for name in ("s1", "s2", "s3", "s4")]
    placed += [(pod("tied", 4, backup=False, Z=1), "b"), (pod("free", 4, backup=False, Y=1), "b")]
    decision = crowded(pod("new", 4, backup=False, policy=MOVING, X=1), nodes("abcd"), trips, *placed)
    assert (decision.victims, decision.spots, decision.waits_for_room) == (
        ("free",),
        (PodPlacement("b"),),
        True,
    )
    refusal = crowded(pod("new", 4, backup=False, X=1), nodes("abcd"), trips, *placed)
    assert refusal.reason is Reason.NO_ROOM


def test_nobody_is_moved_to_where_it_would_have_no_backup():
    other = pod("other", 8, Y=1), "a", "b"
    newcomer = pod("new", 8, policy=MOVING, X=1)
    assert not isinstance(crowded(newcomer, nodes("abc"), ranges("abc", X="a", Y="ab"), other), Placed)
    assert crowded(newcomer, nodes("abc"), ranges("abc", X="a", Y="abc"), other).victims == ("other",)
