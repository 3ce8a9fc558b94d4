"""One planning pass over a World, kept for the commands that ask what would happen."""

import time
from dataclasses import replace
from itertools import takewhile

from huddle_operator.translate.report import gang_names, report
from huddle_operator.translate.snapshots import snapshot_of
from huddle_operator.translate.world import World
from huddle_placement.cycle import decide
from huddle_placement.gang import Gang
from huddle_placement.ledger import Kind, Room
from huddle_placement.scene import Scene


class Outlook:
    def __init__(self, world: World, now: float) -> None:
        self.world, self.now = world, now
        self._decisions = decide(snapshot_of(world), now)
        self.decided = {decision.gang.key: decision for decision in self._decisions.gangs}  # in queue order
        #: The JSON of `huddle plan`. It lists the decided gangs first, in the same order.
        self.report = report(world, self._decisions, now)
        self.entries = dict(zip(self.decided, self.report["gangs"], strict=False))
        self.names = gang_names(world)

    @property
    def room(self) -> Room:
        """With the pass carried out, and without the reservations that are yet to start."""
        room = self._decisions.room
        later = (c for c in room.notable.values() if c.kind is Kind.RESERVED and c.starts_at > self.now)
        return room.change(remove=later)

    def scene_for(self, gang: Gang) -> Scene:
        """With the pass carried out. Only what is held for those ahead in the queue is kept from the gang."""
        room, ahead = self._decisions.room, set(takewhile(gang.key.__ne__, self.decided))
        behind = [c for c in room.notable.values() if c.kind is Kind.AWAITED and c.holder not in ahead]
        scene = Scene(room.change(remove=behind), self.now, time.perf_counter, self.world.round_trips)
        return scene.lifted(replace(gang, failover=())).vacated()
