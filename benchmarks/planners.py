"""Other placement rules behind the signature of `decide`, so that the same replay runs them."""

import random
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from huddle_operator.simulate.replay import Planner
from huddle_placement.admit import state_of
from huddle_placement.cycle import decide
from huddle_placement.decisions import Decisions
from huddle_placement.model.cluster import Ints, Tree
from huddle_placement.model.gang import PodPlacement
from huddle_placement.model.plan import Decision, Placed
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.queue.order import in_order

#: Given how many pods each node takes and how many there are: pods by node, or None.
Rule = Callable[[Tree, Ints, int], dict[int, int] | None]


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


def one_by_one(rule: Rule) -> Planner:
    """Takes gangs of like pods in Huddle's order. As in Huddle, one that does not fit blocks nobody."""

    def plan(snapshot: Snapshot, now: float) -> Decisions:
        room, nodes = snapshot.room, snapshot.room.cluster.nodes
        decisions: list[Decision] = []
        for gang in in_order(snapshot.gangs, now):
            tree, room_for = room.cluster.tree(gang.policy.levels), room.room_for(gang.pods[0].shape.requests)
            if room_for.sum() >= len(gang.pods) and (counts := rule(tree, room_for, len(gang.pods))):
                spots = tuple(
                    PodPlacement(nodes[node].name) for node, pods in counts.items() for _ in range(pods)
                )
                decisions.append(placed := Placed(gang, spots, spread_of(tree, counts), (), False))
                room = room.change(placed.claims(now))
        return Decisions(state_of(replace(snapshot, room=room), now), decisions)

    return plan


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
