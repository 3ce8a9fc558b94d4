"""What a gang asks an autoscaler for and what comes of it, on a live cache with a clock of the test's own."""

import random
from pathlib import Path

import pytest

from huddle_operator.api import names
from huddle_operator.api.gang import Gang, PodSet
from huddle_operator.api.values import rfc3339
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_for, snapshot_of
from huddle_operator.control.autoscale import objects, progress
from huddle_operator.control.autoscale.marks import KEYS, changes
from huddle_operator.control.autoscale.objects import Answer
from huddle_operator.control.autoscale.protection import promised
from huddle_operator.files.manifests import read_objects
from huddle_operator.gangs.orders import autoscale_for
from huddle_operator.gangs.records import GangRecord
from huddle_operator.report.asking import MOST_OPEN_A_NAMESPACE, ask
from huddle_operator.sandbox.nodes import GPU, node, position
from huddle_operator.sandbox.workloads import job, pod
from huddle_placement.cycle import decide
from huddle_placement.model.plan import Placed
from huddle_placement.rules.ordered_nodes import deliveries
from tests.cluster.harness import custom, gang_pods
from tests.unit.planning import plan, run_plan, tree, where, with_meta

START, MINUTE = 1_800_000_000.0, 60.0
RACK = {names.REQUIRED_LEVEL: "rack"}
ORDERED = Answer(provisioned=True)


class World:
    """Does for each gang what the operator's rounds do, with the autoscaler's answers given by the test."""

    def __init__(self, *blocks, **policy):
        self.cache, self.now = ClusterCache(), START
        self.add(custom("PlacementPolicy", "grow", autoscale={"timeout": "30m"}, **policy), *tree(*blocks))
        self.now += MINUTE

    def add(self, *objs, namespace="ml"):
        for obj in objs:
            meta = {"uid": obj["metadata"]["name"], "creationTimestamp": rfc3339(self.now)}
            self.cache.apply(
                with_meta(obj, **meta, **({"namespace": namespace} if obj["kind"] == "Pod" else {}))
            )
        self.cache.refresh(self.now)

    def deliver(self, *nodes, **options):
        self.add(*(node(name, position(name), **options) for name in nodes))

    def state(self, name):
        return next(state for state in self.cache.gang_states.values() if state.id.name == name)

    def store(self, name, request):
        key = self.state(name).id.key
        self.cache.records.setdefault(key, GangRecord()).update(autoscale=request)
        self.cache.touch(key)
        self.cache.refresh(self.now)
        return request

    def ask(self, name="train", kind="ProvisioningRequest", held=()):
        return self.store(
            name, ask(snapshot_for(self.cache, ()), self.state(name).gang, kind, held, self.now)
        )

    def follow(self, answer, minutes=0, name="train"):
        self.now += minutes * MINUTE
        state = self.state(name)
        found = next((d for d in deliveries(snapshot_for(self.cache, ())) if d.gang is state.gang), None)
        facts = autoscale_for(state, self.cache.namespaces), answer, found, self.cache.cluster, self.now
        return self.store(
            name, progress.advance(self.cache.records[state.id.key].status.autoscale, state, *facts)
        )

    def placed(self):
        decisions = decide(snapshot_of(self.cache), self.now).gangs
        return {d.gang.name: {spot.node for spot in d.spots} for d in decisions if isinstance(d, Placed)}

    def protected(self):
        return set().union(*promised(self.cache, snapshot_for(self.cache, ()), ()))


def asked(*blocks, size=4, kind="ProvisioningRequest", **options):
    world = World(*blocks)
    world.add(*gang_pods("train", size, **options))
    return world, world.ask(kind=kind)


def stands(request):
    return request.phase, request.reason


@pytest.mark.parametrize(
    ("options", "pods", "counted_on"),
    [
        ({}, 1, 3),
        ({"size": 8, "gpus": 4}, 2, 3),
        ({"annotations": RACK}, 4, 0),
        ({"annotations": {names.SEGMENT_SIZE: "2", names.SEGMENT_LEVEL: "rack"}}, 2, 2),
        ({"gpus": 16}, 4, 0),
    ],
)
def test_a_gang_asks_for_what_it_lacks(options, pods, counted_on):
    _, request = asked([2, 1], **options)
    assert (request.pods, len(request.counted_on)) == (pods, counted_on)


def test_unlike_pods_go_in_one_request_and_those_that_fit_in_none():
    world, pods = World([1]), gang_pods("train", 4)
    world.add(gang_pods("train", 4, gpus=0)[0], *pods[1:3], gang_pods("train", 4, gpus=4)[3])
    assert world.ask().lacking == [PodSet(rank=1, count=1), PodSet(rank=3, count=1)]
    world.deliver("b1-r1-n2")
    assert stands(world.follow(ORDERED)) == ("Requested", "Partial")
    world.deliver("b1-r1-n3")
    assert stands(world.follow(ORDERED)) == ("Requested", "Arrived") and "train" in world.placed()


@pytest.mark.parametrize("seed", range(10))
def test_gangs_that_get_what_they_asked_for_all_start_and_none_asked_for_too_much(seed):
    rng = random.Random(seed)
    free = [rng.randint(1, 3) for _ in range(rng.randint(1, 2))]
    world, sizes = World(free), {name: sum(free) + rng.randint(1, 3) for name in "abc"}
    levels = {name: rng.choice([{}, RACK]) for name in sizes}
    for name, size in sizes.items():
        world.add(*gang_pods(name, size, annotations=levels[name]))
    requests = {name: world.ask(name) for name in sizes}
    assert sum(each.pods for each in requests.values()) == sum(sizes.values()) - sum(free) * (
        not all(levels.values())
    )
    world.add(*gang_pods("rival", sum(free) + 1, priority=9))
    started = set()
    for rack, name in enumerate(rng.sample(list(sizes), len(sizes)), 5):
        world.deliver(*(f"b1-r{rack}-n{n}" for n in range(requests[name].pods)))
        while placed := world.placed():
            started |= placed.keys()
            for gang, nodes in placed.items():
                for member in world.state(gang).pods:
                    world.cache.remove({"kind": "Pod", "metadata": {"uid": member.uid}})
                world.add(*(pod(f"on-{each}", nodeName=each) for each in nodes))
    assert started == set(sizes)


def test_a_request_that_is_still_pending_does_not_take_the_nodes_of_one_that_was_granted():
    world, _ = asked([1], size=8, annotations=RACK)
    world.add(*gang_pods("later", 2))
    world.ask("later")
    world.follow(ORDERED, name="later")
    world.deliver("b1-r1-n2")
    assert list(world.placed()) == ["later"]


def test_nodes_that_are_held_or_reserved_for_others_are_not_counted_on():
    world = World([3])
    world.add(
        custom("Reservation", "r", nodeNames=["b1-r1-n1"], namespaces=["other"]), *gang_pods("train", 3)
    )
    assert world.ask(held={"b1-r1-n2"}).counted_on == ["b1-r1-n3"]


def test_a_gang_that_fits_asks_for_nothing():
    assert asked([4])[1] is None


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"nodeSelector": {names.HOSTNAME: "b1-r1-n1"}}, "allows only nodes that it names"),
        ({"annotations": {names.RESERVATION: "r"}}, "runs in a reservation"),
    ],
)
def test_no_nodes_are_bought_that_the_gang_could_not_use(options, cause):
    _, request = asked([2], **options)
    assert stands(request) == ("Blocked", "Unsupported") and cause in request.message


def test_a_namespace_has_only_so_many_requests_open():
    world = World([1])
    for n in range(MOST_OPEN_A_NAMESPACE + 1):
        world.add(*gang_pods(f"g{n}", 2))
        request = world.ask(f"g{n}")
        assert request.is_open == (n < MOST_OPEN_A_NAMESPACE)
    world.add(*gang_pods("theirs", 2), namespace="other")
    assert request.reason == "TooManyRequests" and world.ask("theirs").is_open


def test_pods_that_the_quota_would_not_admit_never_come_to_ask():
    world = World([1])
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q", "namespace": "ml"}}
    spec = {"replicas": 100, "template": job("train", 4)["spec"]["template"]}
    owner = {
        "apiVersion": "apps/v1",
        "kind": "StatefulSet",
        "name": "train",
        "uid": "train",
        "controller": True,
    }
    world.add(
        quota | {"spec": {"hard": {f"requests.{GPU}": "16"}}},
        {
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": "train", "namespace": "ml"},
            "spec": spec,
        },
        with_meta(pod("train-0"), ownerReferences=[owner]),
    )
    assert world.state("train").not_ready.reason == "OverQuota" and not world.cache.queue
    world.add(quota | {"spec": {"hard": {f"requests.{GPU}": "800"}}})
    request, state = world.ask(), world.state("train")
    assert [count for _, count in objects.pod_sets(world.cache.cluster, state, state.gang, request)] == [99]


def test_a_teams_requests_together_stay_within_its_limit():
    world = World([1])
    world.add(custom("Team", "t", namespaces=["ml"], quotas=[{"limit": {GPU: 40}}]))
    world.add(pod("running", nodeName="b1-r1-n1"), *gang_pods("a", 3), *gang_pods("b", 2), *gang_pods("c", 1))
    world.add(*gang_pods("theirs", 9), namespace="other")
    assert [world.ask(name).reason for name in ("theirs", "a", "b", "c")] == [
        "Pending",
        "Pending",
        "OverLimit",
        "Pending",
    ]


@pytest.mark.parametrize(
    ("selector", "allowed"), [({}, False), ({"pool": "dear"}, False), ({"pool": "cheap"}, True)]
)
def test_a_limit_on_a_pool_with_no_nodes_yet_binds_unless_the_pods_rule_that_pool_out(selector, allowed):
    world, quota = World(), {"nodeSelector": {"matchLabels": {"pool": "dear"}}, "limit": {GPU: 8}}
    world.add(
        custom("Team", "t", namespaces=["ml"], quotas=[quota]), *gang_pods("train", 2, nodeSelector=selector)
    )
    assert not world.placed() and world.ask().is_open == allowed


def test_naming_the_policy_does_not_let_another_namespace_buy_or_keep_nodes():
    _, request = asked([2])
    world = World([2], namespaceSelector={"matchLabels": {"pays": "yes"}})
    world.add(*gang_pods("train", 4, annotations={names.POLICY: "grow"}))
    world.store("train", request)
    assert autoscale_for(world.state("train"), world.cache.namespaces) is None and not world.protected()


def test_a_forged_record_keeps_no_more_than_the_gang_has_pods_and_not_for_long():
    world, request = asked([6], size=2, gpus=16)
    forged = {"counted_on": [n.name for n in world.cache.cluster.nodes], "requested_at": rfc3339(START + 1e6)}
    world.store("train", request.model_copy(update=forged | {"lacking": [PodSet(rank=0, count=1)]}))
    assert len(world.protected()) == 1
    assert world.follow(Answer()).phase == "Failed" and not world.protected()


def test_the_template_has_the_policys_pool_and_rules_out_the_nodes_that_exist():
    world = World([1], nodeSelector={"matchLabels": {"kubernetes.io/os": "linux"}})
    world.add(
        *gang_pods("train", 2, gates=[f"{names.GKE_GATE_PREFIX}train"], tolerations=[{"operator": "Exists"}])
    )
    request, state = world.ask(), world.state("train")
    ((template, _),) = objects.pod_sets(world.cache.cluster, state, state.gang, request)
    spec = template["spec"]
    ((term,),) = (each["nodeSelectorTerms"] for each in spec["affinity"]["nodeAffinity"].values())
    assert [(t["key"], t["operator"], *t["values"]) for t in term["matchExpressions"]] == [
        ("kubernetes.io/os", "In", "linux"),
        (names.HOSTNAME, "NotIn", "b1-r1-n1"),
    ]
    assert spec["containers"][0]["resources"]["requests"] == {GPU: "8"} and spec["tolerations"]
    assert "podAntiAffinity" in spec["affinity"] and "schedulingGates" not in spec


def test_only_as_many_suitable_new_nodes_are_kept_as_were_asked_for():
    world, _ = asked([1], size=3)
    world.deliver("b1-r1-n2", gpus=0)
    world.deliver("b1-r1-n3", taints=[{"key": "another-pool", "effect": "NoSchedule"}])
    world.deliver("b1-r2-n1", "b1-r3-n1", "b1-r3-n2")
    assert world.protected() == {"b1-r1-n1", "b1-r3-n1", "b1-r3-n2"}


def test_a_gang_that_could_preempt_the_owner_may_take_its_nodes():
    world = World([1], preemption=True)
    world.add(*gang_pods("train", 2))
    world.ask()
    world.add(*gang_pods("equal", 1))
    assert not world.placed()
    world.add(*gang_pods("urgent", 1, priority=9))
    assert world.placed() == {"urgent": {"b1-r1-n1"}}


@pytest.mark.parametrize(
    ("nodes", "options", "waiting", "minutes", "ending"),
    [
        ([], {}, "Provisioned", 30, "TimedOut"),
        (["b1-r2-n1"], {}, "Partial", 30, "Partial"),
        (
            ["b1-r2-n1", "b1-r2-n2"],
            {"taints": [{"key": "booting", "effect": "NoSchedule"}]},
            "NotReady",
            30,
            "NotReady",
        ),
        (["b1-r2-n1", "b1-r2-n2"], {"labels": {}}, "Unlabelled", 30, "Unlabelled"),
        (["b1-r2-n1", "b1-r3-n1"], {}, "Scattered", 2, "Scattered"),
    ],
)
def test_a_bad_delivery_ends_for_good_and_frees_its_nodes(nodes, options, waiting, minutes, ending):
    world, _ = asked([1], size=2, annotations=RACK)
    world.add(*(node(name, **{"labels": position(name)} | options) for name in nodes))
    assert stands(world.follow(ORDERED)) == ("Requested", waiting) and not world.placed()
    assert world.follow(ORDERED, minutes - 1).is_open and world.protected() == set(nodes)
    request = world.follow(ORDERED, 1)
    assert stands(request) == ("Failed", ending) and not (
        progress.needs_objects(request) or world.protected()
    )
    world.deliver("b1-r9-n1", "b1-r9-n2")
    assert "train" in world.placed()  # nodes that come late are still used


def test_nodes_that_are_ordered_late_get_time_to_come():
    world, _ = asked([1])
    assert "QuotaExceeded" in world.follow(Answer(words="QuotaExceeded"), 28).message
    assert world.follow(ORDERED, 1).is_open and world.follow(ORDERED, 19).is_open
    assert stands(world.follow(ORDERED, 1)) == ("Failed", "TimedOut")


def test_a_gang_whose_other_nodes_were_taken_does_not_buy_again():
    world, _ = asked([1], size=2)
    world.add(pod("intruder", nodeName="b1-r1-n1"))
    world.deliver("b1-r1-n2")
    world.follow(ORDERED)
    assert stands(world.follow(ORDERED, 2)) == ("Failed", "StillShort")


def test_a_request_that_was_never_made_is_forgotten_but_one_that_was_deleted_is_not():
    world, _ = asked([1])
    assert world.follow(None) is None
    world.ask()
    world.follow(Answer())
    assert stands(world.follow(None)) == ("Failed", "RequestDeleted")


@pytest.mark.parametrize(("answer", "ending"), [(Answer(), None), (ORDERED, ("Failed", "Withdrawn"))])
@pytest.mark.parametrize(
    "change",
    [
        lambda world: world.cache.remove({"kind": "Pod", "metadata": {"uid": "train-3"}}),
        lambda world: world.add(*gang_pods("train", 4, gpus=4)),
        lambda world: world.add(custom("PlacementPolicy", "grow")),
    ],
    ids=["a pod goes", "the pods shrink", "the policy changes"],
)
def test_a_request_is_taken_back_and_may_be_made_again_only_if_nothing_was_bought(change, answer, ending):
    world, _ = asked([1])
    change(world)
    world.cache.refresh(world.now)
    request = world.follow(answer)
    assert (request and stands(request)) == ending


def test_a_buffer_goes_once_its_nodes_are_ordered_and_they_are_still_kept():
    world, _ = asked([1], size=3, kind="CapacityBuffer")
    assert progress.needs_objects(world.follow(Answer()))
    assert not progress.needs_objects(world.follow(ORDERED))
    world.deliver("b1-r1-n2")
    assert stands(world.follow(None)) == ("Requested", "Partial") and "b1-r1-n2" in world.protected()


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({}, (False, False)),
        ({"Accepted": "True", "Provisioned": "False"}, (False, False)),
        ({"Provisioned": "True", "BookingExpired": "True"}, (True, False)),
        ({"Provisioned": "True", "CapacityRevoked": "True"}, (False, True)),
        ({"Failed": "True"}, (False, True)),
    ],
)
def test_each_condition_is_understood(conditions, expected):
    status = {"conditions": [{"type": name, "status": value} for name, value in conditions.items()]}
    found = [{"kind": "PodTemplate"}, {"kind": "ProvisioningRequest", "status": status}]
    assert objects.answer_of(found, 1)[:2] == expected
    assert objects.answer_of(found[1:], 1) is None


@pytest.mark.parametrize("taint", ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"])
def test_a_node_that_is_being_removed_is_never_chosen(taint):
    leaving = node("b1-r1-n1", position("b1-r1-n1"), taints=[{"key": taint, "effect": "NoSchedule"}])
    train = job("train", 1, tolerations=[{"operator": "Exists"}])
    assert "an autoscaler is removing it" in plan(leaving, train)["train"]["message"]
    assert where(plan(leaving, node("other"), train)["train"]) == ["other"]


@pytest.mark.parametrize("theirs", [{}, {KEYS[0]: "true"}, {KEYS[1]: "false"}, dict.fromkeys(KEYS, "true")])
def test_protecting_a_node_and_letting_it_go_leaves_it_as_it_was(theirs):
    def after(annotations, protect):
        patched = annotations | changes({"metadata": {"annotations": annotations}}, protect)
        return {key: value for key, value in patched.items() if value is not None}

    protected = after(theirs, True)
    assert protected.items() >= (dict.fromkeys(KEYS, "true") | theirs).items()
    assert after(protected, True) == protected and after(protected, False) == theirs


def test_spare_and_held_nodes_are_protected_but_not_one_that_a_tenant_has_pinned_a_pod_to():
    world = World([3])
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["b1-r1-n3"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    world.add(pod("forged", gates=(), affinity=affinity, annotations={names.RELEASED_GATE: names.GATE}))
    world.store("forged", None)
    assert world.cache.room.load("b1-r1-n3").claims and not world.protected()
    world.cache.records[world.state("forged").id.key].update(spares=["b1-r1-n1"], held_nodes=["b1-r1-n2"])
    assert world.protected() == {"b1-r1-n1", "b1-r1-n2"}


def test_a_stored_request_still_keeps_its_nodes():
    stored = [
        obj for _, obj in read_objects([str(Path(__file__).parents[1] / "stored" / "node-request.yaml")])
    ]
    assert Gang.parse(stored[-1]).status.autoscale.dump() == stored[-1]["status"]["autoscale"]
    pods = (with_meta(each, namespace="ml") for each in (*gang_pods("train", 3), *gang_pods("rival", 1)))
    _, result, _ = run_plan(*stored, *tree([1]), *pods)
    assert "kept for" in next(each["message"] for each in result["gangs"] if each["name"] == "rival")


def test_plan_says_what_each_gang_would_ask_for():
    """The first gang takes one node. The second counts on the other, so the third cannot."""
    jobs = job("a", 1), job("b", 3), job("c", 3)
    gangs = plan(*tree([2]), custom("PlacementPolicy", "grow", autoscale={"after": "5m"}), *jobs)
    assert gangs["b"]["message"].endswith("waited 5m, the autoscaler is asked for nodes for 2 pods")
    assert gangs["c"]["message"].endswith("for 3 pods")
    assert "autoscaler" not in plan(*tree([2]), *jobs)["b"]["message"]
