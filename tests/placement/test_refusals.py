"""A RefusalCache saves time, and changes nobody's turn or place."""

import random
import time
from dataclasses import replace

import pytest

from huddle_placement.cycle import decide
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, ClaimKind
from huddle_placement.model.plan import Placed
from huddle_placement.model.snapshot import Snapshot
from huddle_placement.queue.refusals import RefusalCache
from tests.placement.clusters import BLOCK, RACK, gang, nodes, shape, state


def random_gang(rng: random.Random, name: str, now: float) -> Gang:
    shapes = [shape(rng.choice([2, 4, 8]), rng.choice([0, 40])) for _ in range(rng.choice([1, 1, 2]))]
    return gang(
        name,
        [rng.choice(shapes) for _ in range(rng.choice([2, 2, 4]))],
        required=rng.choice([None, BLOCK, RACK]),
        segment=rng.choice([None, None, (2, RACK)]),
        one_per_node=rng.random() < 0.2,
        preferred=rng.choice([None, RACK]),
        max_wait=rng.choice([0, 0.1]),
        created=now,
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_same_gangs_run_in_the_same_places(seed: int) -> None:
    rng, memory = random.Random(seed), RefusalCache()
    room = state(nodes([2, 3], [1, 2])).room
    queue: list[Gang] = []
    running: list[list[Claim]] = []
    now, refusals, starts = 0.0, 0, 0
    for step in range(40):
        now += rng.choice([0.01, 0.01, 5])
        if len(queue) < 4:
            queue.append(random_gang(rng, f"g{step}", now))
        if running and rng.random() < 0.4:
            room = room.change(remove=running.pop(rng.randrange(len(running))))
        snapshot = Snapshot(room, tuple(queue), time.perf_counter, explain=False)
        fresh, remembering = (
            {d.gang: d for d in decide(snapshot, now, kept).gangs if isinstance(d, Placed)}
            for kept in (None, memory)
        )
        assert {g: d.spots for g, d in fresh.items()} == {g: d.spots for g, d in remembering.items()}, step
        for placed in fresh.values():
            running.append([replace(claim, kind=ClaimKind.BOUND) for claim in placed.claims(now)])
            room = room.change(running[-1])
        queue = [waiting for waiting in queue if waiting not in fresh]
        refusals, starts = refusals + len(queue), starts + len(fresh)
    assert refusals > 20 and starts > 5
