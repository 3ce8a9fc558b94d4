"""Other placement rules behind the signature of `decide`, so that the same replay runs them."""

import random
from dataclasses import replace

import numpy as np

from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.model.cluster import Ints, Tree
from huddle_placement.model.plan import Decision, Placed
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.queue.order import in_order


def blind(tree: Tree, room_for: Ints, pods: int) -> dict[int, int] | None:
    """The fullest nodes first, with ties in a fixed order that has nothing to do with the network."""
    if room_for.sum() < pods:
        return None
    size = len(room_for)
    shuffled = tree.cluster.memo("shuffled", lambda: np.array(random.Random(0).sample(range(size), size)))
    nodes = shuffled[np.argsort(room_for[shuffled], kind="stable")]
    counts = np.diff(room_for[nodes].cumsum().clip(max=pods), prepend=0)
    return dict(zip(nodes[counts > 0].tolist(), counts[counts > 0].tolist(), strict=True))


def spread_of(tree: Tree, counts: dict[int, int]) -> tuple[int, ...]:
    return tree.spread(np.array(list(counts)))


def first_come_first_served(snapshot: Snapshot, now: float) -> Decisions:
    """Huddle's placements, but no gang passes one that waits."""
    room = snapshot.room
    decisions: list[Decision] = []
    for gang in in_order(snapshot.gangs, now):
        result = decide(replace(snapshot, room=room, gangs=(gang,)), now)
        if not isinstance(result.gangs[0], Placed):
            break
        decisions += result.gangs
        room = result.room
    return Decisions(state_of(replace(snapshot, room=room), now), decisions)
