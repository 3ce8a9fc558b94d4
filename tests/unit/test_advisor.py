"""What the operator stores about a long queue, as it changes."""

import itertools
from dataclasses import replace
from pathlib import Path

from huddle_operator.api.gang import Gang
from huddle_operator.control.outputs.advisor import HEAD, Rounds, stored_position
from huddle_operator.files.manifests import read_objects
from huddle_placement.model.plan import Reason, Waiting
from tests.placement.clusters import busy, gang, nodes, state


def test_a_stored_place_is_exact_at_the_front_and_never_too_low():
    assert [*map(stored_position, (1, 20, 21, 100, 101, 4321))] == [1, 20, 30, 100, 200, 5000]


def test_one_departure_from_a_long_queue_changes_few_gangs():
    queue = tuple(gang(f"ml/Job/g{n}/", 1, created=n, duration=3600) for n in range(10_000))
    decided = {each.key: Waiting(each, Reason.NO_ROOM) for each in queue}
    snapshot = replace(state(nodes([1]), busy("a", "b1-r1-n1", ends_at=3600)).snapshot, gangs=queue)
    rounds = Rounds()
    before = rounds.run(snapshot, decided, 0)
    assert len(before) == len(queue) and before[queue[0].key].outlook.start == 3600
    after = rounds.run(replace(snapshot, gangs=queue[1:]), decided, 1)
    changed = [key for key, advice in after.items() if advice is not before[key]]
    assert after[queue[1].key].position == 1
    assert len(changed) < HEAD + 30


def test_a_small_shift_of_a_start_is_not_written_and_a_large_one_is():
    waiting = Waiting(gang("ml/Job/g/", 1), Reason.NO_ROOM)
    rounds = Rounds()

    def start(end):
        snapshot = state(nodes([1]), busy("a", "b1-r1-n1", ends_at=end)).snapshot
        found = rounds.run(replace(snapshot, gangs=(waiting.gang,)), {waiting.gang.key: waiting}, 0)
        return found[waiting.gang.key].outlook.start

    assert [start(3600), start(3610), start(7200)] == [3600, 3600, 7200]


def test_a_blocker_that_has_left_is_not_named_even_if_there_is_no_time_for_new_advice():
    waiting, rounds = Waiting(gang("ml/Job/g/", 1), Reason.NO_ROOM), Rounds()

    def blockers(holder, stopwatch):
        snapshot = state(nodes([1]), busy(holder, "b1-r1-n1")).snapshot
        snapshot = replace(snapshot, gangs=(waiting.gang,), stopwatch=stopwatch)
        outlook = rounds.run(snapshot, {waiting.gang.key: waiting}, 0)[waiting.gang.key].outlook
        return [each.holder for each in outlook.blockers] if outlook else None

    frozen, racing = (lambda: 0), itertools.count().__next__
    assert [blockers("a", frozen), blockers("a", racing)] == [["a"], ["a"]]
    assert [blockers("b", racing), blockers("b", frozen)] == [None, ["b"]]


def test_stored_advice_is_read_whole():
    ((_, obj),) = read_objects([str(Path(__file__).parents[1] / "stored" / "waiting-gang.yaml")])
    status = Gang.parse(obj).status.dump()
    assert {key: status[key] for key in obj["status"]} == obj["status"]
