"""The state of the world that one placement is judged against."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from huddle_placement.cluster import Cluster
from huddle_placement.gang import Gang
from huddle_placement.latency import RoundTrips
from huddle_placement.ledger import Claim, Room


@dataclass(frozen=True, slots=True)
class Scene:
    room: Room
    now: float
    stopwatch: Callable[[], float]  # seconds; read only for time limits and timings
    round_trips: tuple[RoundTrips, ...] = ()

    @property
    def cluster(self) -> Cluster:
        return self.room.cluster

    def change(self, add: Iterable[Claim] = (), remove: Iterable[Claim] = ()) -> "Scene":
        room = self.room.change(add, remove)
        return self if room is self.room else replace(self, room=room)

    def lifted(self, gang: Gang) -> "Scene":
        """Without the claims that a new placement of the gang replaces."""
        if not gang.lifts:
            return self
        nodes = {pod.held.node for pod in gang.pods if pod.held}
        nearby = [claim for node in nodes for claim in self.room.load(node).claims]
        scene = self.change(remove=[c for c in (*nearby, *self.room.notable.values()) if c.id in gang.lifts])
        wards = [ward for node in gang.failover for ward in scene.room.load(node).wards]
        return scene.change([replace(ward, backup="") for ward in wards], wards)

    def vacated(self) -> "Scene":
        """Once the pods that are leaving have left. One that overstays its grace is not counted on."""
        notable = self.room.notable.values()
        return self.change(remove=[c for c in notable if c.leaving and c.ends_at > self.now])
