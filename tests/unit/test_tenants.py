"""What one tenant's workloads may cost, hold and claim."""

import pytest

from huddle_operator.api import names, values
from huddle_operator.api.gang import Entry, pack
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.gangs import records, seats
from huddle_operator.sandbox.nodes import GPU, node
from huddle_operator.sandbox.workloads import job, pod, template
from tests.cluster.harness import custom, gang_pods
from tests.unit.planning import NOW, plan, run_plan, running, tree, where, with_meta
from tests.unit.test_workloads import INDEX, JOBSET, T, child, replicated, workload

RELEASED = {names.RELEASED_GATE: names.GATE}
NODES = ["b1-r1-n1", "b1-r1-n2", "b1-r1-n3", "b1-r1-n4"]
START = values.timestamp(NOW)


def ago(minutes):
    return values.rfc3339(START - 60 * minutes)


def ordered(name, replicas, **options):
    spec = {"replicas": replicas, "template": template(**options)}
    return with_meta(workload("apps/v1", "StatefulSet", **spec), name=name, uid=name, namespace="default")


def replica(owner, index, on=None, minutes=600, **options):
    """A StatefulSet's pod, which is gated unless it runs `on` a node."""
    name = owner["metadata"]["name"]
    reference = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "uid": name}
    made = (
        running(f"{name}-{index}", on, annotations=RELEASED, **options)
        if on
        else pod(f"{name}-{index}", **options)
    )
    meta = {"uid": f"{name}-{index}", "namespace": "default", "creationTimestamp": ago(minutes)}
    return with_meta(made, ownerReferences=[reference], **meta)


def stored(name, nodes, *, started=True, **status):
    """The Gang of a StatefulSet that was placed on these nodes."""
    entries = {f"/{index}": Entry(on, f"{name}-{index}") for index, on in enumerate(nodes)}
    conditions = [{"type": "Started", "status": str(started), "reason": "Started", "lastTransitionTime": NOW}]
    granted = {"pods": len(nodes), "accelerators": 8 * len(nodes)}
    spec = {"workload": {"kind": "StatefulSet", "name": name}, "id": f"StatefulSet/{name}/{name}"}
    status = {"assignment": pack(entries), "conditions": conditions, "granted": granted} | status
    return with_meta(custom("Gang", name, **spec), namespace="default") | {"status": status}


def quota(hard, used=None, **spec):
    meta = {"name": "q", "namespace": "default"}
    made = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": meta, "spec": {"hard": hard, **spec}}
    return made | ({"status": {"used": used}} if used else {})


def rival(minutes=5, **options):
    return with_meta(pod("rival", **options), namespace="other", creationTimestamp=ago(minutes))


def job_set(*jobs, **spec):
    return workload("jobset.x-k8s.io/v1alpha2", "JobSet", replicatedJobs=list(jobs), **spec)


# Sizes

RAY_GROUP = {"groupName": "g", "replicas": 10**11, "numOfHosts": 10**11, "template": T}


@pytest.mark.parametrize(
    "obj",
    [
        job_set(replicated("a", 10_000, 10_000)),
        job_set(*(replicated(f"r{n}", 10_000, 1) for n in range(300))),
        workload("ray.io/v1", "RayCluster", headGroupSpec={"template": T}, workerGroupSpecs=[RAY_GROUP]),
        workload("batch.volcano.sh/v1alpha1", "Job", tasks=[{"replicas": 6000, "template": T}] * 2),
    ],
)
def test_sums_and_products_count_towards_a_gangs_size(obj):
    assert plan(*tree([1]), obj)["w"]["reason"] == "GangTooLarge"


def test_a_group_is_as_large_as_all_its_workloads():
    sets = [ordered(name, 6000) for name in "ab"]
    pods = [replica(each, 0, annotations={names.GANG: "both"}) for each in sets]
    assert plan(*tree([1]), *sets, *pods)["both"]["reason"] == "GangTooLarge"


@pytest.mark.parametrize(
    "objects",
    [
        [
            workload(
                "leaderworkerset.x-k8s.io/v1",
                "LeaderWorkerSet",
                replicas=10_000,
                leaderWorkerTemplate={"size": 10_000, "workerTemplate": T},
            )
        ],
        [
            with_meta(workload("apps/v1", "Deployment", replicas=10_000, template=T), name=n)
            for n in "abcdefghijk"
        ],
    ],
)
def test_an_input_that_expands_to_too_many_pods_is_refused(objects):
    code, _, errors = run_plan(*tree([1]), *objects)
    assert code == 2 and "over the limit of 100000" in errors


def test_a_long_span_of_completed_indexes_is_not_spelt_out():
    obj = workload("batch/v1", "Job", **job("w", 900_000_002, job_spec={"parallelism": 2})["spec"])
    obj["status"] = {"succeeded": 900_000_000, "completedIndexes": "0-5,7-900000000"}
    pods = [child(f"w-{index}", obj, {INDEX: str(index)}) for index in (6, 900_000_001)]
    assert [each["rank"] for each in plan(*tree([2]), obj, *pods)["w"]["pods"]] == [6, 900_000_001]


IN_ORDER = {"startupPolicy": {"startupPolicyOrder": "InOrder"}}
FIRST_OF_SET = child("p", None, {JOBSET + "jobset-name": "w", JOBSET + "replicatedjob-name": "a", INDEX: "0"})


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([ordered("w", 10_000), replica(ordered("w", 0), 0)], "NeverFits"),
        ([ordered("w", 99, gpus=0), replica(ordered("w", 0), 0, gpus=0), quota({"pods": "50"})], "OverQuota"),
        ([job_set(replicated("a", 10_000, 1), **IN_ORDER), FIRST_OF_SET], "NeverFits"),
        ([job_set(replicated("a", 10_000, 1)), FIRST_OF_SET], "AwaitingPods"),
    ],
)
def test_a_gang_that_cannot_start_gets_seats_only_for_its_pods(objects, reason, monkeypatch):
    made, seat = [], seats.Seat
    monkeypatch.setattr(seats, "Seat", lambda *fields: made.append(fields) or seat(*fields))
    assert plan(*tree([4]), *objects)["w"]["reason"] == reason
    assert {fields[3].name for fields in made} == {objects[1]["metadata"]["name"]}


def test_a_job_sets_absent_jobs_keep_their_ranks_around_one_that_is_there():
    middle = with_meta(FIRST_OF_SET, labels=FIRST_OF_SET["metadata"]["labels"] | {JOBSET + "job-index": "1"})
    gang = plan(*tree([6]), job_set(replicated("a", 3, 2), **IN_ORDER), middle)["w"]
    assert [(each["rank"], each["name"].removeprefix("(expected: ")) for each in gang["pods"]] == list(
        enumerate(["a-0/0)", "a-0/1)", "p", "a-1/1)", "a-2/0)", "a-2/1)"])
    )


LONG = "x" * 10**6


@pytest.mark.parametrize(
    "options",
    [
        {"annotations": {names.PREFIX + LONG: "1"}},
        {"annotations": {names.GANG: LONG}},
        {"annotations": {LONG: 1}},
        {"labels": {"delay_" + LONG: "soon"}},
        {"resources": {LONG: "many"}},
    ],
)
def test_a_huge_key_or_value_is_not_echoed_whole(options):
    code, result, errors = run_plan(*tree([1]), pod("p", **options))
    assert code == 2 or result["gangs"][0]["reason"] == "InvalidSpec"
    assert len(errors) + len(str(result)) < 5000


# Quotas

SIZED = {"resources": {"cpu": "2"}, "priorityClassName": "system-node-critical"}


def of_class(operator):
    test = {"scopeName": "PriorityClass", "operator": operator, "values": [SIZED["priorityClassName"]]}
    return {"scopeSelector": {"matchExpressions": [test]}}


@pytest.mark.parametrize(
    ("limit", "fits"),
    [
        (quota({f"requests.{GPU}": "24"}), True),
        (quota({f"requests.{GPU}": "23"}), False),
        (quota({f"requests.{GPU}": "32"}, used={f"requests.{GPU}": "24"}), False),
        (quota({"cpu": "5900m"}), False),
        (quota({"limits.cpu": "5"}), False),
        (quota({"limits.cpu": "6", "services": "0"}), True),
        (quota({"count/pods": "2"}), False),
        (quota({"pods": "1"}, scopes=["BestEffort"]), True),
        (quota({"pods": "1"}, scopes=["Terminating"]), True),
        (quota({"pods": "1"}, scopes=["NotTerminating", "NotBestEffort"]), False),
        (quota({"pods": "1"}, **of_class("In")), False),
        (quota({"pods": "1"}, **of_class("NotIn")), True),
        (with_meta(quota({"pods": "1"}), namespace="other"), True),
    ],
)
def test_a_staged_gang_starts_only_if_its_quota_could_admit_all_its_pods(limit, fits):
    db = ordered("db", 3, **SIZED)
    gangs = plan(*tree([3]), db, replica(db, 0, **SIZED), limit, rival())
    assert (gangs["db"]["reason"], gangs["rival"]["state"]) == (
        (None, "Waiting") if fits else ("OverQuota", "Placed")
    )


def test_the_gangs_of_a_namespace_share_its_quota_by_age():
    a, b = ordered("a", 3), ordered("b", 3)
    gangs = plan(*tree([6]), a, b, replica(a, 0, minutes=1), replica(b, 0), quota({"pods": "5"}))
    assert (gangs["b"]["state"], gangs["a"]["reason"]) == ("Placed", "OverQuota")


def test_plan_creates_only_the_pods_that_the_quota_admits():
    _, result, errors = run_plan(*tree([4]), job("j", 4), quota({f"requests.{GPU}": "16"}))
    assert result["gangs"][0]["message"] == "2 of 4 pods exist"
    assert "2 of its 4 pods would not be created: the ResourceQuota q" in errors


def held(cache, seconds):
    cache.refresh(START + seconds)
    return sorted(claim.node for claim in cache.room.claims() if claim.kind.value == "held")


def live_cache(*objects, gang=None):
    cache = ClusterCache()
    for obj in objects:
        cache.apply(obj, START)
    if gang:
        cache.records[records.gang_key(gang)] = records.record_from(gang)
    return cache


def test_held_room_outlasts_a_quotas_lag_and_then_shrinks_to_what_is_left():
    db = ordered("db", 4)
    cache = live_cache(*tree([4]), db, replica(db, 0, NODES[0]), gang=stored("db", NODES))
    assert held(cache, 0) == NODES[1:]
    cache.apply(quota({"pods": "4"}, used={"pods": "3"}))
    assert held(cache, 1) == held(cache, 9) == NODES[1:]
    assert held(cache, 12) == NODES[1:2]


def test_a_terminating_pods_quota_passes_to_its_replacement():
    db = ordered("db", 2)
    leaving = with_meta(replica(db, 1, NODES[1]), deletionTimestamp=ago(-10))
    full = quota({"pods": "2"}, used={"pods": "2"})
    cache = live_cache(*tree([2]), db, replica(db, 0, NODES[0]), leaving, full, gang=stored("db", NODES[:2]))
    assert held(cache, 0) == held(cache, 60) == [NODES[1]]


def test_a_gang_that_is_too_large_is_looked_at_again_when_nodes_come():
    db = ordered("db", 70, gpus=1)
    cache = live_cache(node("a"), db, replica(db, 0, gpus=1))
    cache.refresh(START)
    assert not cache.queue
    cache.apply(node("b", gpus=64))
    cache.refresh(START)
    assert [len(gang.pods) for gang in cache.queue.values()] == [70]


# The deadline


@pytest.mark.parametrize(
    ("since", "renewed", "pods_then", "holds"),
    [
        (29, 29, 2, True),
        (31, 31, 2, False),
        (300, 29, 2, True),
        (31, 31, 1, True),
        (24 * 60 + 1, 1, 1, False),
    ],
)
def test_room_is_held_until_the_deadline_which_only_progress_renews(since, renewed, pods_then, holds):
    db = ordered("db", 3)
    clock = {"since": ago(since), "renewed": ago(renewed), "pods": pods_then}
    pods = [replica(db, index, NODES[index], minutes=0) for index in (0, 1)]
    gangs = plan(*tree([3]), db, *pods, stored("db", NODES[:3], started=False, hold=clock), rival())
    assert gangs["rival"]["state"] == ("Waiting" if holds else "Placed")


# Growth


@pytest.mark.parametrize(
    ("other", "winner"),
    [({"priority": 1, "minutes": 0}, "rival"), ({"minutes": 5}, "rival"), ({"minutes": 0}, "db")],
)
def test_growth_queues_by_priority_and_by_its_own_age(other, winner):
    db = ordered("db", 2)
    pods = replica(db, 0, NODES[0]), replica(db, 1, minutes=1)
    gangs = plan(*tree([2]), db, *pods, stored("db", NODES[:1]), rival(**other))
    assert [name for name, gang in gangs.items() if gang["state"] == "Placed"] == [winner]


def test_a_gang_that_grows_and_loses_a_pod_repairs_only_the_lost_seat():
    db = ordered("db", 3)
    pods = replica(db, 0, NODES[0]), replica(db, 1, minutes=1), replica(db, 2, minutes=1)
    gang = stored("db", [NODES[0], "gone"])
    assert plan(*tree([2]), db, *pods, gang, rival(priority=9))["rival"]["state"] == "Waiting"
    gangs = plan(*tree([3]), db, *pods, gang, rival(priority=9))
    assert [each["name"] for each in gangs["db"]["pods"]] == ["db-1"] and where(gangs["rival"])


def test_a_replacement_that_wants_more_gpus_than_ran_is_growth():
    db = ordered("db", 2)
    pods = replica(db, 0, NODES[0]), replica(db, 1, minutes=1)
    gang = stored("db", NODES[:2], granted={"pods": 2, "accelerators": 8})
    assert where(plan(*tree([2]), db, *pods, gang, rival())["rival"]) == [NODES[1]]


def test_growth_holds_nothing_before_its_first_pod():
    db = ordered("db", 2)
    assert where(plan(*tree([2]), db, replica(db, 0, NODES[0]), stored("db", NODES[:1]), rival())["rival"])


def test_a_grown_bare_gang_goes_by_its_newest_pods():
    pods = [gang_pods("g", n + 1, annotations=RELEASED, nodeName=NODES[n])[n] for n in (0, 1)]
    aged = [with_meta(p, uid=str(n), namespace="a", creationTimestamp=ago(9 - n)) for n, p in enumerate(pods)]
    cache = live_cache(*tree([2]), *aged)
    cache.refresh(START)
    assert [(state.not_ready, state.size) for state in cache.gang_states.values()] == [(None, 2)]


# What a pod says of itself


def pinned(obj, to, *, refused=True, **annotations):
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [to]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    conditions = [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}] * refused
    obj = with_meta(obj, annotations=RELEASED | annotations)
    spec = obj["spec"] | {"schedulingGates": [], "affinity": affinity}
    return obj | {"spec": spec, "status": {"conditions": conditions}}


@pytest.mark.parametrize(
    ("refused", "recorded", "charged"), [(True, False, False), (False, False, True), (True, True, True)]
)
def test_a_refused_pin_takes_room_only_if_the_record_names_it(refused, recorded, charged):
    db = ordered("db", 1)
    own = pinned(replica(db, 0, minutes=0), NODES[0], refused=refused)
    gangs = plan(*tree([1]), db, own, *[stored("db", NODES[:1])] * recorded, rival())
    assert gangs["rival"]["state"] == ("Waiting" if charged else "Placed")


def test_the_room_of_an_overdue_pod_goes_to_nobody_in_the_pass_that_replaces_it():
    db, small = ordered("db", 1), pod("small", gpus=4, nodeSelector={"kubernetes.io/hostname": NODES[0]})
    own = pinned(replica(db, 0), NODES[0])
    gangs = plan(*tree([2]), db, own, stored("db", NODES[:1]), small)
    assert where(gangs["db"]) == [NODES[1]]
    assert gangs["small"]["state"] == "Waiting"


@pytest.mark.parametrize("deleted", [False, True])
def test_a_refused_pin_that_huddle_is_evicting_takes_room_until_it_is_deleted(deleted):
    """kube-scheduler may still bind it, although its gang's record has moved on."""
    db = ordered("db", 1)
    own = with_meta(pinned(replica(db, 0), NODES[0]), **{"deletionTimestamp": NOW} if deleted else {})
    victims = [{"namespace": "default", "name": "db-0", "uid": "db-0"}]
    cache = live_cache(*tree([2]), db, own, gang=stored("db", NODES[1:2], victims=victims))
    cache.refresh(START)
    assert cache.room.load(NODES[0]).used.get(GPU, 0) == (0 if deleted else 8)


def test_a_pin_time_in_the_future_does_not_put_off_the_bind_deadline():
    forged = pinned(replica(ordered("db", 1), 0), NODES[0], **{names.PINNED_AT: "2999-01-01T00:00:00Z"})
    cache = live_cache(*tree([1]), forged)
    cache.refresh(START)
    assert [len(state.overdue) for state in cache.gang_states.values()] == [1]


def test_a_refused_pin_with_no_record_is_reported_at_once():
    cache = live_cache(*tree([1]), pinned(replica(ordered("db", 1), 0, minutes=0), NODES[0]))
    cache.refresh(START)
    assert [state.not_ready.reason for state in cache.gang_states.values()] == ["PinNotRecorded"]


def test_a_forged_release_gives_no_right_to_repair():
    db = ordered("db", 2)
    cache = live_cache(*tree([2]), db, pinned(replica(db, 0, minutes=0), NODES[0]), replica(db, 1))
    cache.refresh(START)
    assert [gang.repair for gang in cache.queue.values()] == [False]


def test_nominated_room_is_taken():
    urgent = pod("urgent", gates=[], priority=1000) | {"status": {"nominatedNodeName": NODES[0]}}
    assert where(plan(*tree([2]), urgent, rival())["rival"]) == [NODES[1]]


# Shared cards


def hami(name, cards, **options):
    listed = ":".join(f"GPU-{name}-{n},10,16000,100,NVIDIA-T4,0,true" for n in range(cards))
    made = node(name, gpus=10 * cards, **options)
    return with_meta(made, annotations={"hami.io/node-nvidia-register": listed + ":"})


@pytest.mark.parametrize(
    ("asks", "allocation", "left"),
    [
        (0, "GPU-a-0,NVIDIA,16000,100:;", 2),
        (1, "GPU-a-0,NVIDIA,16000,100:GPU-a-1,NVIDIA,16000,100:;", 1),
        (1, "?", 2),
    ],
)
def test_a_pod_holds_no_more_cards_than_it_asks_for(asks, allocation, left):
    forged = running("forged", "a", gpus=asks, annotations={"hami.io/vgpu-devices-allocated": allocation})
    gangs = plan(hami("a", 2), forged, *(pod(name, gpus=1) for name in "pq"))
    assert sum(gang["state"] == "Placed" for gang in gangs.values()) == left


def test_a_hami_node_that_has_not_registered_makes_no_slots_into_gpus():
    assert plan(hami("a", 1), node("late", gpus=10), job("j", 4, gpus=1))["j"]["state"] == "Waiting"


def test_plain_gpus_beside_hami_nodes_are_used_and_the_slots_are_not():
    assert where(plan(hami("a", 1), node("plain", gpus=2), job("j", 2, gpus=1))["j"]) == ["plain"] * 2
    assert plan(hami("a", 1), node("plain", gpus=2), job("j", 3, gpus=1))["j"]["state"] == "Waiting"


def test_a_share_that_only_kai_understands_is_refused():
    gang = plan(node("cpu", gpus=0), pod("p", gpus=0, annotations={"gpu-fraction": "0.5"}))["p"]
    assert gang["reason"] == "InvalidSpec" and "gpu-fraction" in gang["message"]
