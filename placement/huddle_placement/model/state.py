"""The state of the world that one placement is judged against."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from huddle_placement.model.cluster import Cluster
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import Claim, LedgerView
from huddle_placement.model.round_trips import RoundTrips


@dataclass(frozen=True, slots=True)
class State:
    room: LedgerView
    now: float
    stopwatch: Callable[[], float]  # seconds; read only for time limits and timings
    round_trips: tuple[RoundTrips, ...] = ()

    @property
    def cluster(self) -> Cluster:
        return self.room.cluster

    def change(self, add: Iterable[Claim] = (), remove: Iterable[Claim] = ()) -> "State":
        room = self.room.change(add, remove)
        return self if room is self.room else replace(self, room=room)

    def without_replaced(self, gang: Gang) -> "State":
        """Without the claims that a new placement of the gang replaces."""
        if not gang.replaces:
            return self
        nodes = {pod.held.node for pod in gang.pods if pod.held}
        nearby = [claim for node in nodes for claim in self.room.load(node).claims]
        state = self.change(
            remove=[c for c in (*nearby, *self.room.special_claims.values()) if c.id in gang.replaces]
        )
        wards = [ward for node in gang.failover for ward in state.room.load(node).wards]
        return state.change([replace(ward, backup="") for ward in wards], wards)

    def after_evictions(self) -> "State":
        """Once the pods that are leaving have left. One that overstays its grace is not counted on."""
        special_claims = self.room.special_claims.values()
        return self.change(remove=[c for c in special_claims if c.leaving and c.ends_at > self.now])
