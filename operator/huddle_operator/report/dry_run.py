"""One planning pass over a ClusterCache, kept for the commands that ask what would happen."""

from dataclasses import replace
from itertools import takewhile

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.report.plan import gang_names, report
from huddle_placement.cycle import decide
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import ClaimKind, LedgerView
from huddle_placement.model.state import State


class DryRun:
    def __init__(self, cache: ClusterCache, now: float) -> None:
        self.cache, self.now = cache, now
        self._decisions = decide(snapshot_of(cache), now)
        self.decided = {decision.gang.key: decision for decision in self._decisions.gangs}  # in queue order
        #: The JSON of `huddle plan`. It lists the decided gangs first, in the same order.
        self.report = report(cache, self._decisions, now)
        self.entries = dict(zip(self.decided, self.report["gangs"], strict=False))
        self.names = gang_names(cache)

    @property
    def room(self) -> LedgerView:
        """With the pass carried out, and without the reservations that are yet to start."""
        room = self._decisions.room
        later = (
            c for c in room.special_claims.values() if c.kind is ClaimKind.RESERVED and c.starts_at > self.now
        )
        return room.change(remove=later)

    def state_for(self, gang: Gang) -> State:
        """Return the state after the pass. Only the holds of gangs ahead in the queue keep room from this one."""
        state, ahead = self._decisions.state, set(takewhile(gang.key.__ne__, self.decided))
        holds = tuple(hold for hold in state.holds if hold.claims[0].holder in ahead)
        return state.with_holds(holds).without_replaced(replace(gang, failover=())).after_evictions()
