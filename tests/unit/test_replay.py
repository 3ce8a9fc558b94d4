"""What a new leader believes of a stored Gang."""

import base64
import zlib

import orjson
import pytest

from huddle_operator import clock
from huddle_operator.api import names, values
from huddle_operator.api.gang import MAX_ASSIGNMENT_BYTES, Entry, pack, unpack
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.control.replay import Replay
from huddle_operator.errors import InputError
from huddle_operator.gangs.records import approved_moves, gang_key
from huddle_operator.read.pods import Scope
from huddle_operator.sandbox.nodes import node, position
from huddle_operator.sandbox.workloads import pod

N1, N2 = "b1-r1-n1", "b1-r1-n2"


def custom(kind, **spec):
    return {"apiVersion": names.API_VERSION, "kind": kind, "metadata": {"name": "it"}, "spec": spec}


PREEMPTION = custom("PlacementPolicy", preemption=True)


def make_pod(namespace, name, owner=None, **options):
    made = pod(name, **options)
    made["metadata"] |= {"namespace": namespace, "uid": f"uid-{name}"}
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": owner, "name": name, "uid": "o", "controller": True}
        made["metadata"]["ownerReferences"] = [reference]
    return made


def running(name, on=N1, namespace="b", **options):
    return make_pod(namespace, name, gates=(), nodeName=on, **options)


def movable(name):
    return running(name, owner="ReplicaSet", annotations={names.RELEASED_GATE: names.GATE})


def cache_with(*objects):
    """Two nodes, these objects, and the waiting pod a/mine of priority 10, which needs a whole node."""
    cache = ClusterCache(Scope(ignored_namespaces=frozenset({"ignored"})), live=False)
    for obj in (*(node(n, position(n)) for n in (N1, N2)), make_pod("a", "mine", priority=10), *objects):
        cache.apply(obj)
    cache.refresh(clock.now())
    return cache


def stored(key, namespace="a", **status):
    return {
        "apiVersion": names.API_VERSION,
        "kind": "Gang",
        "metadata": {"namespace": namespace, "name": "mine"},
        "spec": {"workload": {"kind": "Pod", "name": "mine"}, "id": key.partition("/")[2]},
        "status": status,
    }


async def replayed(*objects, approve=False, **status):
    """Replay a Gang that puts a/mine on the first node and names every other pod as a victim."""
    cache = cache_with(*objects)
    key = cache.pods["uid-mine"].holder
    others = [each for each in cache.pods.values() if each.name != "mine"]
    obj = stored(
        key,
        assignment=pack({cache.gang_states[key].seats[0].key: Entry(N1, "uid-mine")}),
        victims=[{"namespace": each.namespace, "name": each.name, "uid": each.uid} for each in others],
        **status,
    )
    if approve:
        obj["metadata"]["annotations"] = {names.MAKE_ROOM: "\n".join(each.holder for each in others)}
    replay = Replay(cache)
    await replay.read(obj)
    await replay.restore_victims({key: approved_moves(obj)})
    cache.refresh(clock.now())
    return cache, cache.records[key]


THEIR_NODE = custom("Reservation", nodeNames=[N1], namespaces=["b"])
VICTIMS = {
    "lower and in the way": ([PREEMPTION, running("v")], ["v"]),
    "no preemption": ([running("v")], []),
    "equal priority": ([PREEMPTION, running("v", priority=10)], []),
    "a daemon": ([PREEMPTION, running("v", owner="DaemonSet")], []),
    "an ignored namespace": ([PREEMPTION, running("v", namespace="ignored")], []),
    "on another node": ([PREEMPTION, running("v"), running("w", N2)], ["v"]),
    "beside the gang": ([PREEMPTION, running("v"), running("w", gpus=0)], ["v"]),
    "two in the way": ([PREEMPTION, running("v", gpus=4), running("w", gpus=4)], ["v", "w"]),
    "no use while another stays": ([PREEMPTION, running("v", gpus=4), running("w", gpus=4, priority=99)], []),
    "in another's reservation": ([PREEMPTION, THEIR_NODE, running("v")], []),
    "a move without approval": ([movable("v")], []),
}


@pytest.mark.parametrize(("objects", "expected"), VICTIMS.values(), ids=VICTIMS)
async def test_only_allowed_victims_are_kept_or_count_as_leaving(objects, expected):
    cache, record = await replayed(*objects)
    assert [victim.name for victim in record.status.victims] == expected
    leaving = [claim.id for claim in cache.ledger.claims.values() if claim.leaving]
    assert sorted(leaving) == [f"uid-{name}" for name in expected]


@pytest.mark.parametrize(("victim", "kept"), [(movable("v"), True), (running("v"), False)])
async def test_an_approval_covers_only_what_would_come_back(victim, kept):
    _, record = await replayed(victim, approve=True)
    assert (bool(record.status.victims), record.may_move) == (kept, frozenset())


@pytest.mark.parametrize(("namespace", "expected"), [("a", "it"), ("b", "")])
async def test_a_gang_stays_only_in_a_reservation_that_admits_it(namespace, expected):
    _, record = await replayed(
        custom("Reservation", nodeNames=[N1], namespaces=[namespace]), reservation="it"
    )
    assert record.status.reservation == expected


async def test_a_hold_cannot_be_renewed_in_the_future():
    _, record = await replayed(hold={"since": "2001-01-01T00:00:00Z", "renewed": "2999-01-01T00:00:00Z"})
    assert record.status.hold.since == "2001-01-01T00:00:00Z"
    assert values.timestamp(record.status.hold.renewed) <= clock.now()


def packed(rows):
    return "1:" + base64.b64encode(zlib.compress(orjson.dumps(rows), 1)).decode()


CARD = ["card", 0, 10, 1024, -1, 0, "", ""]
BAD_ASSIGNMENTS = {
    "too many bytes": lambda: [["a" * 2**25, "n", "", "", []]],
    "too many rows": lambda: [["a", "n", "", "", []]] * 100_001,
    "too many rows or cards": lambda: [[]] * 500_000,
    "too many values": lambda: [0] * 3_000_000,
    "too many cards": lambda: [["a", "n", "", "", [CARD] * 200_001]],
    "not a string": lambda: [["a", {}, "", "", []]],
    "malformed card": lambda: [["a", "n", "", "", [["card", "0", 1, 1, 1]]]],
    "out of range": lambda: [["a", "n", "", "", [["card", 0, -50, 1, 1]]]],
    "cannot be decoded": lambda: [["a"]],
}


@pytest.mark.parametrize("cause", BAD_ASSIGNMENTS)
def test_a_bad_assignment_is_refused_with_its_cause(cause):
    with pytest.raises(InputError, match=f"status.assignment: .*{cause}"):
        unpack(packed(BAD_ASSIGNMENTS[cause]()))


def test_the_largest_real_assignment_opens():
    """10,000 pods, each with a backup, 16 cards, and the longest names that Kubernetes allows."""
    cards = tuple((f"GPU-{i:036}", 0, 100, 81920, -1, 0, "vir12_3c_32g", "fixed-share") for i in range(16))
    entries = {f"{'r' * 63}/{i}": Entry("n" * 253, f"{i:012}", "b" * 253, cards) for i in range(10_000)}
    text = pack(entries)
    assert len(text) < MAX_ASSIGNMENT_BYTES and unpack(text) == entries


async def test_many_large_gangs_use_up_only_their_own_namespaces_allowance():
    cache = cache_with()
    replay, large = Replay(cache), pack({"a" * 20 * 2**20: Entry(N1)})
    for i in range(50):
        await replay.read(stored(f"a/{i}", assignment=large))
    assert sum(bool(record.entries) for record in cache.records.values()) == 4
    await replay.read(other := stored("b/1", "b", assignment=pack({"seat": Entry(N1)})))
    assert cache.records[gang_key(other)].entries
