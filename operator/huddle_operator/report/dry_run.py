"""One planning pass over a ClusterCache, kept for the commands that ask what would happen."""

from dataclasses import replace

from huddle_operator.cache.cluster import ClusterCache
from huddle_operator.cache.snapshot import snapshot_of
from huddle_operator.report.plan import gang_names, report
from huddle_placement.advice.outlook import Outlooks
from huddle_placement.cycle import decide
from huddle_placement.model.gang import Gang
from huddle_placement.model.ledger import ClaimKind, LedgerView
from huddle_placement.model.state import State


class DryRun:
    def __init__(self, cache: ClusterCache, now: float, forecast_seconds: float = 1.0) -> None:
        """`forecast_seconds` limits the time for estimating when the waiting gangs will start."""
        self.cache, self.now = cache, now
        self.decisions = decide(snapshot_of(cache), now)
        for key, error in self.decisions.failures:
            cache.failures.report(key, error, "planning")
        self.decided = {decision.gang.key: decision for decision in self.decisions.gangs}  # in queue order
        self.outlooks = Outlooks(self.decisions, forecast_seconds)
        #: The JSON of `huddle plan`. It lists the decided gangs first, in the same order.
        self.report = report(cache, self.decisions, self.outlooks, now)
        self.entries = dict(zip(self.decided, self.report["gangs"], strict=False))
        self.names = gang_names(cache)

    @property
    def room(self) -> LedgerView:
        """The ledger with the pass carried out, and without the reservations that are yet to start."""
        room = self.decisions.room
        later = (
            c for c in room.special_claims.values() if c.kind is ClaimKind.RESERVED and c.starts_at > self.now
        )
        return room.change(remove=later)

    def state_for(self, gang: Gang) -> State:
        """Return the room that the gang could use once the pass's victims have gone."""
        return self.outlooks.state_for(replace(gang, failover=())).after_evictions()
