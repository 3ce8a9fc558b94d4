"""The state of a planning pass. It never changes: each method returns a new one."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import filterfalse

import numpy as np

from huddle_placement.model.cluster import Cluster, Ints, Mask, Node
from huddle_placement.model.gang import Gang, PodPlacement, Shape
from huddle_placement.model.layered import LayeredMap
from huddle_placement.model.ledger import Claim, LedgerView, Load
from huddle_placement.model.plan import (
    Eviction,
    EvictionCause,
    Placed,
    Reason,
    SearchClaim,
    StarvationHold,
    Waiting,
)
from huddle_placement.model.seams import Rule, Rulebook
from huddle_placement.model.snapshot import Booking, Snapshot, Spares
from huddle_placement.model.teams import Path
from huddle_placement.model.ties import Exclusion

#: Work that cannot be continued on a worker gets this many times as long as a first try.
_PATIENCE = 10


@dataclass(frozen=True, slots=True)
class State:
    """The snapshot, with all that the pass has admitted so far."""

    snapshot: Snapshot  # what the pass was given
    rulebook: Rulebook
    now: float
    room: LedgerView  # with all that has been admitted so far
    max_seconds: float = math.inf  # of any one solve, whatever the gang's policy allows
    bookings: Mapping[str, Booking] = field(default_factory=dict)  # by reservation
    spares: Mapping[str, Spares] = field(default_factory=dict)  # by gang
    plans: LayeredMap[Placed] = field(default_factory=LayeredMap)  # by gang; admitted, not yet handed out
    evictions: tuple[Eviction, ...] = ()
    holds: tuple[StarvationHold, ...] = ()  # these are not in `room`, as they bind only some gangs
    searching: tuple[SearchClaim, ...] = ()
    _with_holds: dict[tuple[StarvationHold, ...], "State"] = field(default_factory=dict, init=False)

    @property
    def cluster(self) -> Cluster:
        return self.room.cluster

    def team_of(self, gang: Gang) -> Path:
        """Return the teams that the gang counts towards. With no teams, that is the same for every gang."""
        return self.snapshot.teams.path(gang.namespace, gang.team) if self.snapshot.teams else ()

    # Time

    def stopwatch(self) -> float:
        return self.snapshot.stopwatch()

    def time_limit(self, gang: Gang) -> float:
        return min(gang.policy.time_limit, self.max_seconds)

    def is_hurried(self, gang: Gang) -> bool:
        """Return whether the gang gets less time here than its policy allows."""
        return self.max_seconds < gang.policy.time_limit

    def with_patience(self) -> "State":
        """Return the state with a longer limit on each solve, for work that cannot continue on a worker."""
        return replace(self, max_seconds=self.max_seconds * _PATIENCE)

    # Other views of the ledger

    def change(self, add: Iterable[Claim] = (), remove: Iterable[Claim] = ()) -> "State":
        room = self.room.change(add, remove)
        return self if room is self.room else replace(self, room=room)

    def with_holds(self, holds: tuple[StarvationHold, ...]) -> "State":
        """Return the state in which these holds take their room."""
        if holds and holds not in self._with_holds:
            self._with_holds[holds] = self.change(claim for hold in holds for claim in hold.claims)
        return self._with_holds[holds] if holds else self

    def seen_by(self, gang: Gang) -> "State":
        """Return the room that the gang may use. It may use held room only if it will end in time."""
        if not self.holds:
            return self.without_replaced(gang)
        team = self.team_of(gang)
        holds = tuple([h for h in self.holds if h.open_to != team and h.binds(gang, self.now)])
        return self.with_holds(holds).without_replaced(gang)

    def without_outranked_holds(self, gang: Gang) -> "State":
        """Return the state without the holds of the gangs that this one may preempt, such as a repair's.

        A gang that needs room takes that first, as it would otherwise stop a pod only to get past the hold.
        """

        def outranks(hold: StarvationHold) -> bool:
            return self.may_evict(gang, hold.holder, EvictionCause.PREEMPTED)

        holds = tuple(filterfalse(outranks, self.holds)) if gang.policy.preempts else self.holds
        return self if len(holds) == len(self.holds) else replace(self, holds=holds)

    def replaced_by(self, gang: Gang) -> Iterable[Claim]:
        """Return the claims that a new placement of the gang replaces."""
        room, nodes = self.room, {pod.held.node for pod in gang.pods if pod.held}
        old = {key: c for key in gang.replaces if (c := room.held.get(key) or room.special_claims.get(key))}
        old |= {c.id: c for node in nodes for c in room.load(node).claims if c.id in gang.replaces}
        return old.values()

    def without_replaced(self, gang: Gang) -> "State":
        """Return the state without those claims."""
        if not gang.replaces:
            return self
        state = self.change(remove=self.replaced_by(gang))
        backed_up = [claim for node in gang.failover for claim in state.room.load(node).backed_up]
        return state.change([replace(claim, backup="") for claim in backed_up], backed_up)

    def after_evictions(self) -> "State":
        """Return the state once the pods that are leaving have left, except those that are stuck."""
        claims = self.room.special_claims.values()
        return self.change(remove=[c for c in claims if c.leaving and c.ends_at > self.now])

    def why_stopped(self, gang: Gang) -> Waiting | None:
        """Return why the gang waits if this pass has evicted it whole."""
        for each in self.evictions:
            if each.holder == gang.key and each.whole:
                return Waiting(gang, Reason.MOVED if each.destination else Reason.PREEMPTED)
        return None

    # What the guards and the rules say

    def may_evict(self, gang: Gang, holder: str, cause: EvictionCause) -> bool:
        """Return whether every guard lets the gang have this holder evicted."""
        return all(guard.may_evict(self, gang, holder, cause) for guard in self.rulebook.guards)

    def exclusions(self, gang: Gang, shape: Shape) -> list[Exclusion]:
        return [found for rule in self.rulebook.rules for found in rule.exclusions(self, gang, shape)]

    def rules_key(self, gang: Gang) -> Hashable:
        """Return a value that two gangs share if the same nodes are ruled out for their pods of one shape."""
        return tuple([rule.cache_key(self, gang) for rule in self.rulebook.rules])

    def capacity(self, shape: Shape) -> Ints:
        """Return how many pods of this shape each node has room for. Do not change the array."""
        limits = (rule.capacity(self, shape) for rule in self.rulebook.rules)
        return reduce(np.minimum, (limit for limit in limits if limit is not None))

    def packers(self, shape: Shape) -> list[Rule]:
        """Return the rules under which pods of this shape take something that is not a sum."""
        return [rule for rule in self.rulebook.rules if rule.packs(self, shape)]

    def fit_together(self, node: Node, load: Load, shapes: Sequence[Shape]) -> bool:
        """Return whether what is not a sum suffices on the node for one pod of each of these shapes."""
        return all(rule.fit_together(self, node, load, shapes) for rule in self.rulebook.rules)

    def violations(self, gang: Gang, spots: Sequence[PodPlacement]) -> Iterator[str]:
        """Yield a sentence for each broken rule. The state must not have the claims that the spots replace."""
        if len(spots) != len(gang.pods):
            yield f"{len(spots)} places for {len(gang.pods)} pods"
            return
        new = [(pod, spot) for pod, spot in zip(gang.pods, spots, strict=True) if not pod.fixed]
        named = {node for _, spot in new for node in (spot.node, spot.backup or spot.node)}
        if missing := named.difference(self.cluster.index):
            yield f"node {min(missing)} does not exist"
            return
        for rule in self.rulebook.rules:
            yield from rule.check(self, gang, new)


def allowed(cluster: Cluster, exclusions: Iterable[Exclusion]) -> Mask:
    """Return the nodes that none of the exclusions rules out."""
    excluded = np.zeros(len(cluster), np.bool_)
    for exclusion in exclusions:
        excluded |= exclusion.nodes
    return ~excluded
