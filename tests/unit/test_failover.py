"""A lost pod's backup room, through the events that a live ClusterCache sees."""

from huddle_operator.api import names
from huddle_operator.api.gang import Entry
from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.gangs.records import GangRecord
from huddle_operator.sandbox.nodes import node
from huddle_operator.sandbox.workloads import pod
from tests.unit.planning import with_meta


def test_room_is_left_once_by_a_pod_never_seen_bound_and_goes_with_its_node():
    cache, host = ClusterCache(), node("host")
    gated = with_meta(pod("p", annotations={names.BACKUP: "true"}), namespace="ml", uid="uid")
    for obj in (host, node("spare"), gated):
        cache.apply(obj)
    (key,) = cache.refresh(0)
    cache.records[key] = GangRecord(entries={"/=p": Entry("host", "uid", "spare")})
    cache.touch(key)
    cache.refresh(0)

    bound = pod("p", nodeName="host", annotations={names.BACKUP: "true", names.RELEASED_GATE: names.GATE})
    cache.apply(with_meta(bound, namespace="ml", uid="uid", deletionTimestamp="2026-01-01T00:00:00Z"))
    cache.apply(host | {"spec": {"unschedulable": True}})
    cache.refresh(0)
    assert [claim.id for claim in cache.room.load("spare").backed_up] == ["backup of uid"]

    cache.remove(node("spare"))
    cache.apply(node("spare"))
    cache.touch(key)
    cache.refresh(0)
    assert cache.room.load("spare").backed_up == ()
