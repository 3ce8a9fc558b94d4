"""A lost pod's backup room, through the events that a live World sees."""

from huddle_operator.api import names
from huddle_operator.api.gang import Entry
from huddle_operator.sandbox.nodes import node
from huddle_operator.sandbox.workloads import pod
from huddle_operator.translate.records import Record
from huddle_operator.translate.world import World
from tests.unit.planning import with_meta


def test_room_is_left_once_by_a_pod_never_seen_bound_and_goes_with_its_node():
    world, host = World(), node("host")
    gated = with_meta(pod("p", annotations={names.BACKUP: "true"}), namespace="ml", uid="uid")
    for obj in (host, node("spare"), gated):
        world.apply(obj)
    (key,) = world.refresh(0)
    world.records[key] = Record(entries={"/=p": Entry("host", "uid", "spare")})
    world.touch(key)
    world.refresh(0)

    bound = pod("p", nodeName="host", annotations={names.BACKUP: "true", names.RELEASED_GATE: names.GATE})
    world.apply(with_meta(bound, namespace="ml", uid="uid", deletionTimestamp="2026-01-01T00:00:00Z"))
    world.apply(host | {"spec": {"unschedulable": True}})
    world.refresh(0)
    assert [ward.id for ward in world.room.load("spare").wards] == ["backup of uid"]

    world.remove(node("spare"))
    world.apply(node("spare"))
    world.touch(key)
    world.refresh(0)
    assert world.room.load("spare").wards == ()
